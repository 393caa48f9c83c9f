#!/usr/bin/env python3
"""Start from other libraries' weights, compare the logits with theirs, and fine-tune.

    $EXP_PEER/mkl/readers/bin/python pretrained.py [--exp target/release/exp]

It downloads two models from the Hugging Face Hub, and needs Debian's dataset-fashion-mnist.
"""

import gzip
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import timm
import torch
import torchvision  # type: ignore[import-untyped]
import transformers
from harness import Finding, Project, agreement, examine, log_softmax, probabilities
from PIL import Image
from safetensors.torch import save_file
from torch import nn

ALLOWED = 1e-3
IMAGENET = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
HALVES = [0.5] * 3, [0.5] * 3
FASHION = Path("/usr/share/datasets/fashion-mnist")
RESNET, VIT = "timm/resnet18.a1_in1k", "google/vit-base-patch16-224"

SPEC = """use std.models.{{resnet, vit}}
dataset d {{ train = noise([3, {side}, {side}], classes = {classes}, count = 4) }}
experiment e {{ data = d, model = {model}, start_from = {start}, batch = 2, epochs = 0 }}
"""
TUNING = f"""use std.models.resnet
dataset few {{ train = images("train"), test = images("t10k"), transform = resize(64), shape = [3, 64, 64] }}
experiment scratch {{
  data = few, model = resnet(18), optimizer = adamw(0.001), schedule = cosine, batch = 25, epochs = 12
  grid {{ seed = range(2) }}
}}
experiment tuned extends scratch {{ start_from = hub("{RESNET}") }}
"""

Normalizer = tuple[list[float], list[float]]


def logits(project: Project, name: str, model: str, start: str, side: int, own: nn.Module, by: Normalizer) -> Finding:
    """As logarithms of probabilities, which is what `exp predict` has of them."""
    x = nn.functional.interpolate(torch.rand(3, 3, 8, 8), size=side, mode="bilinear")
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in by)
    with torch.no_grad():
        output = own.eval()((x - mean) / std)
    theirs = log_softmax(getattr(output, "logits", output).numpy())
    project.run(SPEC.format(side=side, classes=theirs.shape[1], model=model, start=start))
    np.save(project.folder / "x.npy", x.numpy())
    ours = probabilities(project.call("predict", "e", "x.npy"), map(str, range(theirs.shape[1])))
    return agreement(name, np.log(ours) - theirs, 0 * theirs, ALLOWED)


def published(project: Project) -> Iterator[Finding]:
    resnet = timm.create_model(f"hf-hub:{RESNET}", pretrained=True)
    yield logits(project, RESNET, "resnet(18)", f'hub("{RESNET}")', 224, resnet, IMAGENET)
    vit = transformers.ViTForImageClassification.from_pretrained(VIT)
    yield logits(project, VIT, "vit", f'hub("{VIT}")', 224, vit, HALVES)


def namings(project: Project) -> Iterator[Finding]:
    """With random weights, of which no two tensors are alike."""
    small = "vit(8, 128, 2, 2)"
    by_timm = timm.models.VisionTransformer(img_size=32, patch_size=8, embed_dim=128, depth=2, num_heads=2)
    by_torchvision = torchvision.models.VisionTransformer(32, 8, 2, 2, 128, 512)
    by_transformers = transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=7))
    for name, model, own, normalizer in [
        ("torchvision's ResNet-34", "resnet(34)", torchvision.models.resnet34(), IMAGENET),
        ("torchvision's ResNet-50", "resnet(50)", torchvision.models.resnet50(), IMAGENET),
        ("Hugging Face's ResNet-50", "resnet(50)", by_transformers, IMAGENET),
        ("timm's ViT", small, by_timm, HALVES),
        ("torchvision's ViT", small, by_torchvision, IMAGENET),
    ]:
        with torch.no_grad():
            for weight in own.parameters():
                weight += 0.02 * torch.randn_like(weight)
            for norm in (module for module in own.modules() if isinstance(module, nn.BatchNorm2d)):
                norm.momentum = 1.0
            own.train()(nn.functional.interpolate(torch.randn(32, 3, 8, 8), size=32, mode="bilinear"))
        save_file(own.state_dict(), project.folder / "w.safetensors")
        yield logits(project, name, model, 'weights("w.safetensors")', 32, own, normalizer)


def fine_tuning(project: Project) -> Iterator[Finding]:
    for split, each in [("train", 20), ("t10k", 100)]:
        images = np.frombuffer(gzip.decompress((FASHION / f"{split}-images-idx3-ubyte.gz").read_bytes())[16:], "u1")
        labels = np.frombuffer(gzip.decompress((FASHION / f"{split}-labels-idx1-ubyte.gz").read_bytes())[8:], "u1")
        for label in range(10):
            (folder := project.folder / split / str(label)).mkdir(parents=True)
            for index, pixels in enumerate(images.reshape(-1, 28, 28)[labels == label][:each]):
                Image.fromarray(pixels).save(folder / f"{index}.png")
    rows = project.run(TUNING)
    scratch, tuned = (
        [row["metrics"]["test_accuracy"] for row in rows if row["experiment"] == name] for name in ("scratch", "tuned")
    )
    yield f"200 images give {tuned} fine-tuned, and {scratch} from nothing", min(tuned) > max(scratch) + 0.02


if __name__ == "__main__":
    torch.manual_seed(0)
    sys.exit(examine(__doc__, [published, namings, fine_tuning]))
