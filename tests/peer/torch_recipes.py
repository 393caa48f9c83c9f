#!/usr/bin/env python3
"""Train benchmarks/RECIPE.exp in PyTorch with one seed, and print the test accuracy of each setting.

torch_recipes.py FOLDER ideas|distil|contrastive
"""

import json
import math
import sys
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch_lenet import read
from torch_step import lenet


class Clothes:
    """Fashion-MNIST, less the tenth that the recipes hold out."""

    def __init__(self, folder: Path) -> None:
        (images, labels), (self.test_images, self.test_labels) = read(folder, "train"), read(folder, "t10k")
        kept = torch.randperm(len(images))[len(images) // 10 :]
        self.images, self.labels = images[kept], labels[kept]
        self.std, self.mean = torch.std_mean(self.images)

    def normalized(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std

    def train(
        self,
        loss: Callable[[Tensor, Tensor], Tensor],
        optimizers: list[torch.optim.Optimizer],
        epochs: int,
        batch: int = 64,
        cosine: bool = False,
    ) -> None:
        """The `loss` gets images that are not normalised yet."""
        updates = epochs * math.ceil(len(self.images) / batch)
        schedules = [torch.optim.lr_scheduler.CosineAnnealingLR(own, updates) for own in optimizers if cosine]
        for _ in range(epochs):
            for rows in torch.randperm(len(self.images)).split(batch):
                loss(self.images[rows], self.labels[rows]).backward()
                for optimizer in optimizers:
                    optimizer.step()
                    optimizer.zero_grad()
                for schedule in schedules:
                    schedule.step()

    def accuracy(self, model: nn.Module) -> float:
        model.eval()
        with torch.inference_mode():
            guesses = torch.cat([model(self.normalized(part)).argmax(1) for part in self.test_images.split(500)])
        return (guesses == self.test_labels).float().mean().item()


def adam(*parameters: Tensor) -> list[torch.optim.Optimizer]:
    return [torch.optim.Adam(parameters, fused=True)]


class Swish(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.beta = nn.Parameter(torch.ones(channels, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        return x * torch.sigmoid(self.beta * x)


class WithMomentum(torch.optim.Optimizer):
    """`direction` gets a parameter's gradient and its momentum, which it changes in place."""

    def __init__(self, parameters: list[Tensor], lr: float, direction: Callable[[Tensor, Tensor], Tensor]) -> None:
        super().__init__(parameters, {"lr": lr})
        self.direction = direction

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for w in self.param_groups[0]["params"]:
            momentum = self.state[w].setdefault("m", torch.zeros_like(w))
            w -= self.param_groups[0]["lr"] * self.direction(w.grad, momentum)


def lion(g: Tensor, m: Tensor) -> Tensor:
    direction = torch.sign(0.9 * m + 0.1 * g)
    m.lerp_(g, 0.01)
    return direction


def muon(g: Tensor, m: Tensor) -> Tensor:
    m.mul_(0.95).add_(g)
    x = (g + 0.95 * m).flatten(1)
    x = x / (x.norm() + 1e-7)
    for _ in range(5):
        gram = x @ x.T
        x = 3.4445 * x + (-4.775 * gram + 2.0315 * gram @ gram) @ x
    return x.reshape(g.shape)


def idea(data: Clothes, variant: str) -> float:
    layers: list[nn.Module] = []
    for before, width in [(1, 16), (16, 32)]:
        activation = Swish(width) if variant == "learned" else nn.ReLU()
        layers += [nn.Conv2d(before, width, 3, padding=1), activation, nn.MaxPool2d(2)]
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(32 * 7 * 7, 64), nn.ReLU(), nn.Linear(64, 10))

    def loss(images: Tensor, labels: Tensor) -> Tensor:
        losses = F.cross_entropy(model(data.normalized(images)), labels, reduction="none")
        return ((1 - torch.exp(-losses)) ** 2 * losses if variant == "focused" else losses).mean()

    parameters: list[Tensor] = list(model.parameters())
    optimizers = adam(*parameters)
    if variant == "signed":
        optimizers = [WithMomentum(parameters, 3e-4, lion)]
    elif variant == "orthogonal":
        matrices = [w for w in parameters[:-2] if w.dim() > 1]
        others = [w for w in parameters[:-2] if w.dim() == 1] + parameters[-2:]
        optimizers = [WithMomentum(matrices, 0.02, muon), *adam(*others)]
    data.train(loss, optimizers, epochs=2)
    return data.accuracy(model)


def ideas(data: Clothes) -> dict[str, float]:
    return {variant: idea(data, variant) for variant in ["base", "learned", "focused", "signed", "orthogonal"]}


def student(data: Clothes, teacher: nn.Module, temperature: float) -> float:
    model = nn.Sequential(nn.Flatten(), nn.Linear(784, 32), nn.ReLU(), nn.Linear(32, 10))

    def loss(images: Tensor, labels: Tensor) -> Tensor:
        logits = model(data.normalized(images))
        with torch.no_grad():
            wanted = F.softmax(teacher(data.normalized(images)) / temperature, 1)
        soft = temperature**2 * F.cross_entropy(logits / temperature, wanted)
        return 0.9 * soft + 0.1 * F.cross_entropy(logits, labels)

    data.train(loss, adam(*model.parameters()), epochs=10)
    return data.accuracy(model)


def distil(data: Clothes) -> dict[str, float]:
    teacher = lenet()
    optimizers = adam(*teacher.parameters())
    data.train(lambda x, y: F.cross_entropy(teacher(data.normalized(x)), y), optimizers, epochs=10, cosine=True)
    return {"teacher": data.accuracy(teacher)} | {f"temperature {own}": student(data, teacher, own) for own in (1, 4)}


def augmented(images: Tensor) -> Tensor:
    """A resized crop, a flip, and a change of brightness and contrast, drawn anew for each image."""

    def uniform(least: float, most: float) -> Tensor:
        return torch.empty(len(images)).uniform_(least, most)

    area, ratio = uniform(0.4, 1), uniform(math.log(3 / 4), math.log(4 / 3)).exp()
    width, height = (area * ratio).sqrt().clamp(max=1), (area / ratio).sqrt().clamp(max=1)
    moves = torch.zeros(len(images), 2, 3)
    moves[:, 0, 0], moves[:, 0, 2] = width * uniform(-1, 1).sign(), (1 - width) * uniform(-1, 1)
    moves[:, 1, 1], moves[:, 1, 2] = height, (1 - height) * uniform(-1, 1)
    grid = F.affine_grid(moves, list(images.shape), align_corners=False)
    images = F.grid_sample(images, grid, padding_mode="border", align_corners=False)
    brightness, contrast = (uniform(0.6, 1.4).view(-1, 1, 1, 1) for _ in range(2))
    images = (brightness * images).clamp(0, 1)
    return torch.lerp(images.mean((1, 2, 3), keepdim=True), images, contrast).clamp(0, 1)


def contrastive(data: Clothes) -> dict[str, float]:
    layers: list[nn.Module] = []
    for before, width in [(1, 16), (16, 32), (32, 64)]:
        layers += [nn.Conv2d(before, width, 3, padding=1, bias=False), nn.BatchNorm2d(width)]
        layers += [nn.ReLU(), nn.MaxPool2d(2)]
    encoder = nn.Sequential(*layers, nn.Flatten()).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    project = nn.Sequential(encoder, nn.Linear(576, 128), nn.ReLU(), nn.Linear(128, 32))

    def info_nce(images: Tensor, _: Tensor) -> Tensor:
        a, b = (F.normalize(project(data.normalized(augmented(images)))) for _ in range(2))
        scores, own = a @ b.T / 0.2, torch.arange(len(images))
        return (F.cross_entropy(scores, own) + F.cross_entropy(scores.T, own)) / 2

    data.train(info_nce, adam(*project.parameters()), epochs=5, batch=256)
    head = nn.Linear(576, 10)
    probe = nn.Sequential(encoder.eval().requires_grad_(False), head)
    data.train(lambda x, y: F.cross_entropy(probe(data.normalized(x)), y), adam(*head.parameters()), epochs=3)
    return {"probe": data.accuracy(probe)}


if __name__ == "__main__":
    torch.manual_seed(0)
    recipe = {own.__name__: own for own in (ideas, distil, contrastive)}[sys.argv[2]]
    print(json.dumps(recipe(Clothes(Path(sys.argv[1])))))
