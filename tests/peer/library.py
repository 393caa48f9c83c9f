#!/usr/bin/env python3
"""Give standard models the weights of their twins in PyTorch, and compare their outputs.

    $EXP_PEER/mkl/readers/bin/python library.py [--exp target/release/exp]

The twins of ConvNeXt and EfficientNet are torchvision's. Layers with weights are matched in the order of their use.
"""

import sys
from collections.abc import Iterator

import numpy as np
import torch
from harness import Finding, Project, agreement, examine
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torchvision import models  # type: ignore[import-untyped]

ALLOWED = 1e-4
SHAPE = (3, 64, 64)


def double_conv(fan_in: int, fan_out: int) -> nn.Module:
    layers: list[nn.Module] = []
    for width in (fan_in, fan_out):
        layers += [nn.Conv2d(width, fan_out, 3, padding=1, bias=False), nn.BatchNorm2d(fan_out), nn.ReLU()]
    return nn.Sequential(*layers)


class UnetLevel(nn.Module):
    def __init__(self, fan_in: int, width: int, levels: int) -> None:
        super().__init__()
        self.down = double_conv(fan_in, width)
        self.below = UnetLevel(width, 2 * width, levels - 1) if levels > 1 else double_conv(width, 2 * width)
        self.enlarge = nn.ConvTranspose2d(2 * width, width, 2, 2)
        self.up = double_conv(2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        skip = self.down(x)
        return self.up(torch.cat([skip, self.enlarge(self.below(nn.functional.max_pool2d(skip, 2)))], 1))


def layers_in_order(module: nn.Module) -> Iterator[dict[str, Tensor]]:
    """A module's own weights come after those of its children, as the scale of a ConvNeXt block does."""
    for child in module.children():
        yield from layers_in_order(child)
    own = {name: value for name, value in module.state_dict().items() if "." not in name and value.is_floating_point()}
    if own:
        yield {"gamma" if name == "layer_scale" else name: value for name, value in own.items()}


def settle(twin: nn.Module, x: Tensor) -> None:
    """Makes each layer count: no scale stays near zero, and batch-norm gets the statistics of the input."""
    with torch.no_grad():
        for weight in twin.parameters():
            weight.add_(0.1 * torch.randn_like(weight) * (weight[0].numel() == 1))
        for layer in twin.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.momentum = 1.0
        twin.train()(x)
    twin.eval()


def compare(project: Project, model: str, twin: nn.Module) -> Finding:
    x = torch.randn(8, *SHAPE)
    settle(twin, x)
    np.save(project.folder / "x.npy", x.numpy())
    np.save(project.folder / "y.npy", np.tile(np.array([[-1], [1]], np.float32), (4, 10)))
    spec = f"""use std.models.{model.split("(")[0]}
        dataset d {{ train = npy("x.npy", "y.npy"), task = regress, normalize = none, val = none }}
        experiment e {{ data = d, model = {model}, batch = 8, epochs = 0, FIELD }}"""
    project.run(spec.replace("FIELD", "seed = 0"))
    project.call("export", "e", "--to", "ours.safetensors")
    ours = load_file(project.folder / "ours.safetensors")
    paths = {name.rsplit(".", 1)[0] for name in ours}
    in_order = sorted(paths, key=lambda path: int(path.split(".")[1]) if "." in path else sys.maxsize)
    theirs = {
        f"{path}.{name}": value.reshape(ours[f"{path}.{name}"].shape).contiguous()
        for path, layer in zip(in_order, layers_in_order(twin), strict=True)
        for name, value in layer.items()
    }
    save_file(theirs, project.folder / "theirs.safetensors")
    project.run(spec.replace("FIELD", 'start_from = weights("theirs.safetensors")'))
    found = np.array([answer["value"] for answer in project.call("predict", "e", "x.npy")])
    return agreement(model, found, twin(x).detach().numpy(), ALLOWED)


def standard_models(project: Project) -> Iterator[Finding]:
    torch.manual_seed(0)
    yield compare(project, "convnext", models.convnext_tiny(num_classes=10))
    yield compare(project, "efficientnet_b0", models.efficientnet_b0(num_classes=10))
    unet = nn.Sequential(UnetLevel(3, 4, levels=4), nn.Conv2d(4, 10, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    yield compare(project, "unet(4) -> global_avg_pool", unet)


if __name__ == "__main__":
    sys.exit(examine(__doc__, [standard_models]))
