#!/usr/bin/env python3
"""Train with each of exp's losses and tasks, and with heads, repeat the run in PyTorch in f64, and compare.

    $EXP_PEER/mkl/bin/python objectives.py [--exp target/release/exp] [--place cpu]

Compared are each tensor's change from the shared start, and every validation metric, with scikit-learn's.
"""

import json
import struct
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import torch
from harness import Project, change_errors, compare
from safetensors import safe_open
from sklearn import metrics  # type: ignore[import-untyped]
from torch import Tensor, nn
from torch.nn import functional as F

SAMPLES, BATCH, EPOCHS, SHAPE = 72, 16, 2, (2, 5, 6)
WEIGHTS = [0.2, 1.0, 3.0, 0.5]

SPEC = """model net {{ flatten -> dense(12) -> tanh as body, {end} }}
dataset sample {{
  train = idx("train-images", {train})
  val = idx("val-images", {val})
  {dataset}
}}
experiment trained {{
  data = sample, model = net, batch = {batch}, shuffle = false, place = {place}
  optimizer = sgd(0.1, momentum = 0.9), epochs = {epochs}
  {fields}
}}
experiment start extends trained {{ epochs = 0 }}
"""

Split = dict[str, Tensor]
Scores = dict[str, float]


def write_split(folder: Path, name: str, seed: int) -> Split:
    torch.manual_seed(seed)
    images = torch.rand(SAMPLES, *SHAPE)
    pixels = images.flatten(1)
    split = {
        "images": images,
        "kind": pixels[:, :4].argmax(1).float(),
        "flag": (pixels[:, 4] > 0.7).float(),
        "price": pixels[:, 5:7] * torch.tensor([900.0, 0.01]) + torch.tensor([5000.0, -1.0]),
        "tags": (pixels[:, 7:10] > 0.5).float(),
        "outcome": (pixels[:, 10:11] > 0.4).float() * 2 - 1,
    }
    for kind, values in split.items():
        header = struct.pack(f">HBB{values.dim()}I", 0, 0x0D, values.dim(), *values.shape)
        (folder / f"{name}-{kind}").write_bytes(header + values.numpy().astype(">f4").tobytes())
    return {kind: values.double() for kind, values in split.items()}


def of_classes(logits: Tensor, labels: Tensor) -> Scores:
    logits = torch.cat([torch.zeros_like(logits), logits], 1) if logits.shape[1] == 1 else logits
    chances, truth, guess = logits.softmax(1), labels.long(), logits.argmax(1)
    binary = logits.shape[1] == 2
    return {
        "accuracy": metrics.accuracy_score(truth, guess),
        "f1": metrics.f1_score(truth, guess, average="binary" if binary else "macro"),
        "auc": metrics.roc_auc_score(truth, chances[:, 1] if binary else chances, multi_class="ovr"),
        "top2": 1.0 if binary else metrics.top_k_accuracy_score(truth, chances, k=2),
        "perplexity": F.cross_entropy(logits, truth).exp().item(),
    }


def of_numbers(outputs: Tensor, targets: Tensor) -> Scores:
    return {
        "rmse": metrics.root_mean_squared_error(targets, outputs),
        "mae": metrics.mean_absolute_error(targets, outputs),
        "r2": metrics.r2_score(targets, outputs),
    }


@dataclass
class Head:
    """`loss` and `scores` take the outputs and the targets. If `scaled`, the loss is minimised on standardised ones."""

    target: str
    width: int
    loss: Callable[[Tensor, Tensor], Tensor]
    scores: Callable[[Tensor, Tensor], Scores]
    scaled: bool = False
    end: Callable[[Tensor], Tensor] = torch.clone
    weight: float = 1.0


@dataclass
class Case:
    fields: str
    heads: dict[str, Head]
    dataset: str = "normalize = none"
    end: str = "dense(classes) as out"
    # The keys that exp must report, besides the loss.
    keys: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{self.end}, {self.dataset}, {self.fields}"


def cross_entropy(logits: Tensor, labels: Tensor, weights: list[float] | None = None, smoothing: float = 0) -> Tensor:
    weight = torch.tensor(weights).double() if weights else None
    return F.cross_entropy(logits, labels.long(), weight, label_smoothing=smoothing)


def one_hot(loss: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda outputs, labels: loss(outputs, F.one_hot(labels.long()).double())


def huber(outputs: Tensor, targets: Tensor) -> Tensor:
    return F.huber_loss(outputs, targets, delta=0.5)


def without_auc(outputs: Tensor, labels: Tensor) -> Scores:
    return {"accuracy": of_classes(outputs, labels)["accuracy"]}


bce = F.binary_cross_entropy_with_logits
RANKED = "metrics = [top(2), f1, auc, perplexity]"
RANKS = ["accuracy", "top2", "f1", "auc", "perplexity"]
CASES = [
    Case(RANKED, {"out": Head("kind", 4, cross_entropy, of_classes)}, keys=RANKS),
    Case(RANKED, {"out": Head("flag", 2, cross_entropy, of_classes)}, keys=RANKS),
    Case(
        f"loss = cross_entropy(0.1, {WEIGHTS}), accumulate = 3, {RANKED}",
        {"out": Head("kind", 4, partial(cross_entropy, weights=WEIGHTS, smoothing=0.1), of_classes)},
        keys=RANKS,
    ),
    Case(
        f"loss = bce, {RANKED}",
        {"out": Head("flag", 1, lambda logits, labels: bce(logits[:, 0], labels), of_classes)},
        end="dense(1) as out",
        keys=RANKS,
    ),
    Case("loss = bce", {"out": Head("kind", 4, one_hot(bce), without_auc)}, keys=["accuracy"]),
    Case(
        "loss = mse",
        {"out": Head("kind", 4, one_hot(F.mse_loss), without_auc)},
        "normalize = none, task = classify",
        keys=["accuracy"],
    ),
    Case("", {"out": Head("price", 2, F.mse_loss, of_numbers, scaled=True)}, keys=["rmse", "r2"]),
    Case("loss = mae, metrics = [mae]", {"out": Head("price", 2, F.l1_loss, of_numbers, scaled=True)}, keys=["mae"]),
    Case(
        "loss = bce",
        {"out": Head("tags", 3, bce, lambda logits, tags: of_numbers(logits.sigmoid(), tags))},
        "normalize = none, task = regress",
        keys=["rmse", "r2"],
    ),
    Case(
        "loss = huber(0.5), metrics = [rmse]",
        {"out": Head("images", 60, huber, lambda outputs, pixels: of_numbers(outputs.flatten(), pixels.flatten()))},
        "normalize = (0.5, 0.25), task = reconstruct",
        "dense(60) as out",
        ["rmse"],
    ),
    Case(
        "loss = bce",
        {"out": Head("images", 60, bce, of_numbers)},
        "normalize = none, task = reconstruct",
        "(dense(60) as out) -> reshape([2, 5, 6])",
    ),
    Case(
        "loss = losses(value = 0.5 * mse, cost = 2 * mae), metrics = [f1, r2]",
        {
            "policy": Head("kind", 4, cross_entropy, of_classes),
            "value": Head("outcome", 1, F.mse_loss, of_numbers, end=torch.tanh, weight=0.5),
            "cost": Head("price", 2, F.l1_loss, of_numbers, scaled=True, weight=2.0),
        },
        "normalize = none, task = targets(value = regress)",
        "heads(policy = dense(classes), value = dense(classes) -> tanh, cost = dense(classes))",
        ["policy_loss", "policy_accuracy", "policy_f1", "value_loss", "value_r2", "cost_loss", "cost_r2"],
    ),
]


class Peer(nn.Module):
    def __init__(self, case: Case, training: Split) -> None:
        super().__init__()
        self.case, self.training_split = case, training
        self.body = nn.Sequential(nn.Flatten(), nn.Linear(60, 12), nn.Tanh())
        for name, head in case.heads.items():
            layer = nn.Linear(12, head.width)
            self.add_module(name, layer if head.end is torch.clone else nn.Sequential(layer))

    def scale(self, head: Head) -> tuple[Tensor, Tensor]:
        targets = self.training_split[head.target]
        return (targets.mean(0), targets.std(0, correction=0)) if head.scaled else (torch.zeros(()), torch.ones(()))

    def pairs(self, split: Split) -> dict[str, tuple[Tensor, Tensor]]:
        """Each head's outputs, and its targets in their own units."""
        images = (split["images"] - 0.5) / 0.25 if "(0.5, 0.25)" in self.case.dataset else split["images"]
        features, split = self.body(images), split | {"images": images.flatten(1)}
        heads = self.case.heads.items()
        return {name: (head.end(self.get_submodule(name)(features)), split[head.target]) for name, head in heads}

    def loss(self, split: Split) -> Tensor:
        terms = []
        for head, (outputs, targets) in zip(self.case.heads.values(), self.pairs(split).values()):
            mean, std = self.scale(head)
            terms.append(head.weight * head.loss(outputs, (targets - mean) / std))
        return torch.stack(terms).sum()

    @torch.no_grad()
    def scores(self, split: Split) -> Scores:
        scores = {"loss": self.loss(split).item()}
        for (name, head), (outputs, targets) in zip(self.case.heads.items(), self.pairs(split).values()):
            mean, std = self.scale(head)
            own = head.scores(outputs * std + mean, targets) | {"loss": head.loss(outputs * std + mean, targets).item()}
            scores |= {key if name == "out" else f"{name}_{key}": value for key, value in own.items()}
        return scores


def worst_error(case: Case, project: Project) -> float:
    def labels(split: str) -> str:
        files = {name: f'"{split}-{head.target.replace("images", "kind")}"' for name, head in case.heads.items()}
        return files.get("out") or f"targets({', '.join(f'{name} = {file}' for name, file in files.items())})"

    training, validation = write_split(project.folder, "train", 1), write_split(project.folder, "val", 2)
    settings = {"train": labels("train"), "val": labels("val"), "batch": BATCH, "epochs": EPOCHS}
    result, _ = project.run(SPEC.format(place=project.place, **settings, **vars(case)), "trained", "start")
    start, end = project.weights("start"), project.weights("trained")

    peer = Peer(case, training).double()
    peer.load_state_dict(start)
    optimizer = torch.optim.SGD(peer.parameters(), 0.1, 0.9)
    for first in list(range(0, SAMPLES, BATCH)) * EPOCHS:
        optimizer.zero_grad()
        peer.loss({kind: values[first : first + BATCH] for kind, values in training.items()}).backward()
        optimizer.step()

    ours = {key.removeprefix("val_"): value for key, value in result["metrics"].items() if key.startswith("val_")}
    assert list(ours) == ["loss", *case.keys], ours
    theirs = peer.scores(validation)
    errors = change_errors(start, end, peer.state_dict())
    errors += [torch.tensor(abs(value - theirs[key]) / (abs(theirs[key]) + 0.01)) for key, value in ours.items()]
    with safe_open(project.folder / "trained.safetensors", "pt") as file:
        exported = json.loads(file.metadata().get("output", "[]"))
    for scaling, head in zip(exported, (head for head in case.heads.values() if head.scaled), strict=True):
        errors += [(torch.tensor([scaling["mean"], scaling["std"]]) / torch.stack(peer.scale(head)) - 1).abs().max()]
    return torch.stack(errors).max().item()


if __name__ == "__main__":
    sys.exit(compare(__doc__, CASES, worst_error))
