#!/usr/bin/env python3
"""Train LeNet on digits or clothes once for each trial, with all tensors on the device, and print the test accuracies.

torch_lenet.py FOLDER eager|channels_last|cuda LR:EPOCHS...
"""

import gzip
import sys
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F
from torch_step import lenet

BATCH = 64


def read(folder: Path, split: str, device: str = "cpu") -> tuple[Tensor, Tensor]:
    def values(name: str, header: int) -> Tensor:
        data = bytearray(gzip.decompress((folder / f"{split}-{name}-ubyte.gz").read_bytes()))
        return torch.frombuffer(data, dtype=torch.uint8, offset=header).to(device)

    return values("images-idx3", 16).view(-1, 1, 28, 28) / 255, values("labels-idx1", 8).long()


def main() -> None:
    device = "cuda" if sys.argv[2] == "cuda" else "cpu"
    (images, labels), (test_images, test_labels) = (
        read(Path(sys.argv[1]), split, device) for split in ("train", "t10k")
    )
    std, mean = torch.std_mean(images)
    images, test_images = (images - mean) / std, (test_images - mean) / std
    accuracies = []
    for lr, epochs in (trial.split(":") for trial in sys.argv[3:]):
        model = lenet().to(device)
        if sys.argv[2] == "channels_last":
            model = model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        optimizer = torch.optim.SGD(model.parameters(), lr=float(lr), momentum=0.9, fused=True)
        for _ in range(int(epochs)):
            for batch in torch.randperm(len(images), device=device).split(BATCH):
                optimizer.zero_grad()
                F.cross_entropy(model(images[batch]), labels[batch]).backward()
                optimizer.step()
        with torch.inference_mode():
            predictions = torch.cat([model(part).argmax(1) for part in test_images.split(1000)])
        accuracies.append((predictions == test_labels).float().mean().item())
    print(accuracies)


if __name__ == "__main__":
    main()
