#!/usr/bin/env python3
"""Export trials as PyTorch files, and compare their outputs and five of their steps with those of exp.

    $EXP_PEER/mkl/readers/bin/python pytorch_files.py [--exp target/release/exp]

The steps' error is the distance between the two ends, relative to the way from the start. In a deep net, rounding
flips some ReLUs, so the error may also be a few times that between two runs of PyTorch whose inputs differ by rounding.
"""

import contextlib
import importlib.util
import io
import json
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from exports import CODE_USES, FIXTURES, MODELS
from harness import Finding, Project, agreement, examine
from safetensors import safe_open

ALLOWED, OF_THE_WAY, OF_A_DEEP_NET = 1e-4, 2e-3, 5e-2
USES = """use std.models.{mlp, lenet5, cifarnet, alexnet, vgg, resnet, mobilenet, vit, gpt}
use std.models.{convnext, efficientnet_b0, unet}
use std.losses.info_nce
use std.optimizers.{lion, muon, adadelta, nadam, lamb}
"""
# The first gradients of these are so large that bigger steps are chaotic.
RATES = {"resnet(50)": 1e-7, "mobilenet(0.5)": 1e-6}
random = np.random.default_rng(0)


def imported(project: Project, experiment: str) -> Any:
    project.call("export", experiment, "--to", f"{experiment}.py")
    spec: Any = importlib.util.spec_from_file_location(experiment, project.folder / f"{experiment}.py")
    module = importlib.util.module_from_spec(spec)
    exec(compile((project.folder / f"{experiment}.py").read_text(), spec.origin, "exec"), module.__dict__)
    return module


def trained(project: Project, data: str, fields: str, items: Sequence[Any], more: str = "") -> tuple[Any, Finding]:
    """Returns the model that exp has trained, and how PyTorch's steps from the same start compare with exp's."""
    fields += "" if "optimizer =" in fields.split("groups = [")[0] else ", optimizer = sgd(0.01)"
    fields += "" if "batch =" in fields else ", batch = 8"
    both = "".join(
        f"experiment {name} {{ data = d, shuffle = false, {fields}, {length} }}\n"
        for name, length in [("start", "epochs = 0"), ("end", "steps = 5")]
    )
    project.run(f"{USES}{CODE_USES}{more}\ndataset d {{ {data}, val = none, duplicates = independent }}\n{both}")
    end, first = imported(project, "end"), imported(project, "start").load().state_dict()
    ours = end.load()

    def in_pytorch(noise: float) -> Any:
        model = end.Model()
        model.load_state_dict(first)
        prepare = model.prepare
        model.prepare = lambda x: (own := prepare(x)) * (1 + noise * torch.randn_like(own))
        with contextlib.redirect_stdout(io.StringIO()):
            return end.train(model, items)

    def distance(a: Any, b: Any) -> float:
        """Weights and running statistics move by different amounts, so each are taken alone."""
        errors = [0.0]
        for kind in ("named_parameters", "named_buffers"):
            one, other = (
                {key: own.detach() for key, own in getattr(model, kind)() if own.is_floating_point()}
                for model in (a, b)
            )
            way = sum(float((one[key] - first[key]).square().sum()) for key in one)
            apart = sum(float((one[key] - other[key]).square().sum()) for key in one)
            errors.append((apart / max(way, 1e-10)) ** 0.5)
        return float(np.max(errors))

    theirs, allowed = in_pytorch(0), OF_A_DEEP_NET if len(first) > 30 else OF_THE_WAY
    error = distance(ours, theirs)
    if error > allowed:
        allowed = min(5 * max(distance(theirs, in_pytorch(3e-7)) for _ in range(3)), 0.3)
    return ours, (f"error {error:.1e} of the way, allowed {allowed:.0e}: {fields}", error <= allowed)


def of_arrays(project: Project, x: Any, y: Any) -> list[Any]:
    np.save(project.folder / "x.npy", x)
    np.save(project.folder / "y.npy", y)
    return list(zip(torch.tensor(x), torch.tensor(y), strict=True))


def is_random(project: Project) -> bool:
    code = (project.folder / "end.py").read_text()
    return any(word in code for word in ("F.dropout(h", "F.dropout(x, 0", "drop_path(h", "torch.rand", "dropout=0"))


def regression(project: Project, model: str, shape: list[int], more: str = "", rate: float = 0.01) -> Iterator[Finding]:
    x = random.random((20, *shape), dtype=np.float32)
    items = of_arrays(project, x, 3 * random.random((20, 10), dtype=np.float32))
    data = f'train = npy("x.npy", "y.npy"), shape = {shape}, task = regress'
    ours, steps = trained(project, data, f"model = {model}, optimizer = sgd({rate})", items, more)
    yield from [] if is_random(project) else [steps]
    if (
        "torch.rand" not in (project.folder / "end.py").read_text()
        and "whole_batch" not in more
        and "info_nce" not in more
    ):
        expected = [answer["value"] for answer in project.call("predict", "end", "x.npy")]
        yield agreement(model + more, ours(torch.tensor(x)).detach().numpy(), expected, ALLOWED)


def on_text(project: Project, fields: str, more: str = "") -> Finding:
    ids = torch.tensor(random.integers(7, size=20 * 6 + 1))
    ids.numpy().astype(np.uint16).tofile(project.folder / "ids.bin")
    items = list(zip(ids[:-1].view(20, 6), ids[1:].view(20, 6), strict=True))
    return trained(project, 'train = tokens("ids.bin", 6, 7)', fields, items, more)[1]


def layers_and_tensor_code(project: Project) -> Iterator[Finding]:
    with safe_open(FIXTURES / "pytorch.safetensors", "np") as file:
        cases = json.loads(file.metadata()["cases"])
    for case in cases["layer"]:
        text = case["text"]
        if text.startswith("embedding"):
            yield on_text(project, f"model = {text}" + ("" if "classes" in text else " -> dense(classes)"))
        else:
            yield from regression(project, f"({text}) -> flatten -> dense(classes)", case["shape"])
    for case in cases["code"]:
        code = f"layer code(x) {{\n{case['text']}\n}}"
        yield from regression(project, "code -> flatten -> dense(classes)", case["shape"], code, 0.001)


def models(project: Project) -> Iterator[Finding]:
    others = {"convnext((1, 1, 2, 1), 16, 2, 0)": [3, 32, 32], "efficientnet_b0(0, 0)": [3, 64, 64]}
    others |= {
        "unet(4) -> global_avg_pool": [3, 32, 32],
        "alexnet(0)": [3, 64, 64],
        "vgg(11, true, 64, 0)": [3, 32, 32],
    }
    for model, shape in (MODELS | others).items():
        yield from regression(project, model, shape, rate=RATES.get(model, 1e-4 if "net" in model else 1e-3))
    yield on_text(project, "model = gpt(32, 2, 4)")


DISTIL = """experiment teacher { data = d, model = flatten -> dense(8) -> batch_norm -> dense(classes), epochs = 1 }
layer pair(x) { outputs(student = x -> mlp([8]), teacher = x -> trained(teacher)) }
loss soft(out, label) { cross_entropy(out.student / 2, softmax(out.teacher / 2)) + cross_entropy(out.student, label) }
"""
CONTRASTIVE = """layer twins(views) {
  let project = shared(conv(4, 3) -> batch_norm -> relu -> flatten -> dense(8))
  let z = [view -> project for view in views]
  outputs(a = z[0] / norm(z[0]), b = z[1] / norm(z[1]))
}
loss contrast(out, _target) { cross_entropy(whole_batch(out.b) @ out.a / 0.2, sample_index) }
"""
AUTOENCODER = """layer coder(x) {
  let mu = x -> flatten -> dense(4)
  let logits = mu -> dense(36) -> reshape(x.shape)
  outputs(picture = sigmoid(logits), logits = logits, mu = mu)
}
loss elbo(out, picture) { sum(bce(out.logits, picture)) + sum(out.mu ** 2) / 2 }
"""


def trainings(project: Project) -> Iterator[Finding]:
    x, source = random.random((20, 1, 6, 6), dtype=np.float32), 'train = npy("x.npy", "y.npy")'
    items = of_arrays(project, x, np.arange(20) % 3)
    net = "model = (conv(4, 3) -> tanh -> flatten -> dense(8)) as body -> dense(classes)"
    optimizers = [
        "sgd(0.1, momentum = 0.9, nesterov = true, weight_decay = 0.1)",
        "adam(0.01, eps = 1e-4, weight_decay = 0.1)",
    ]
    optimizers += ["adamw(0.01, eps = 1e-4)", "rmsprop(0.01, eps = 1e-3)", "adagrad(0.1, eps = 1e-3)", "adadelta"]
    optimizers += ["lion(0.01, weight_decay = 0.1)", "nadam(eps = 1e-4)", "lamb(eps = 1e-3)"]
    schedules = ["cosine(end = 0.1, warmup = 2steps)", "linear", "polynomial(2)", "one_cycle(0.5)", "step(1, 0.5)"]
    schedules += ["milestones([1], 0.1)", "piecewise([(1steps, 1), (4steps, 0.2)])"]
    settings = [f"optimizer = {each}" for each in optimizers] + [f"schedule = {each}" for each in schedules]
    settings += [
        "groups = [params(matrices, optimizer = muon)]",
        "groups = [params(body, lr_scale = 0.1, frozen_until = 1)]",
    ]
    settings += [
        "clip = 0.1",
        "loss = cross_entropy(smoothing = 0.1, weights = [1, 2, 3])",
        "loss = bce",
        "loss = focal",
    ]
    for setting in settings:
        yield trained(project, source, f"{net}, {setting}", items)[1]
    trained(project, source, f"{net}, schedule = linear", items)
    factors = [imported(project, "end").lr_factor(step, 40) for step in (0, 20, 40)]
    yield "a schedule stretches to a longer training", factors == [1, 0.5, 0]
    yield trained(project, source, "model = frozen(conv(2, 3) -> batch_norm) -> flatten -> dense(classes)", items)[1]
    yield trained(project, source, "model = pair, loss = soft", items, DISTIL)[1]
    itself = f"{source}, task = reconstruct"
    yield trained(project, itself, "model = flatten -> dense(36), loss = huber", items)[1]
    yield trained(project, f"{itself}, normalize = none", "model = coder, loss = elbo", items, AUTOENCODER)[1]
    with_views = [(x, y, x) for x, y in items]
    yield trained(
        project, itself, "model = twins, loss = contrast, augment = views(2, flip(0))", with_views, CONTRASTIVE
    )[1]


def tables(project: Project) -> Iterator[Finding]:
    """Several inputs, a padded text, a missing number and two heads."""
    rows = [(row % 3, 1 + row % 4, np.nan if row % 7 == 0 else row / 3, row % 2, row * row / 9) for row in range(20)]
    lines = "".join(
        f"u{user},{' '.join('abcd'[:words])},{age},{kind},{mass}\n" for user, words, age, kind, mass in rows
    )
    (project.folder / "t.csv").write_text("user,note,age,kind,mass\n" + lines.replace("nan", ""))
    data = 'train = csv("t.csv", targets(kind = "kind", mass = "mass"))'
    data += ', features = inputs(user = ids("user"), note = words("note", context = 4), facts = columns(["age"]))'
    code = """layer taste(x) {
      let text = x.note -> embedding(4) -> attention(2) -> batch_norm -> lstm(3, bidirectional = true) -> mean_tokens
      concat(embedding(x.user, 2), text, x.facts) -> heads(kind = dense(classes), mass = dense(1))
    }"""
    items = [
        (
            {
                "user": torch.tensor(1 + user),
                "note": torch.tensor([2, 3, 4, 5][:words] + [0] * (4 - words)),
                "facts": torch.tensor([age]),
            },
            {"kind": kind, "mass": mass},
        )
        for user, words, age, kind, mass in rows
    ]
    ours, steps = trained(project, data, "model = taste", items, code)
    yield steps
    found = ours(torch.utils.data.default_collate(items)[0])["mass"].detach().flatten().numpy()
    expected = np.ravel([answer["heads"]["mass"]["value"] for answer in project.call("predict", "end", "t.csv")])
    yield agreement("a regression's head, in the data's units", found, expected, ALLOWED)


if __name__ == "__main__":
    torch.manual_seed(0)
    sys.exit(examine(__doc__, [tables, trainings, layers_and_tensor_code, models]))
