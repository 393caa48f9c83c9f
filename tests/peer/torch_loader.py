#!/usr/bin/env python3
"""Time torchvision's DataLoader on a folder of images, and print the samples a second of its best epoch as JSON.

    torch_loader.py FOLDER pillow|tensor WORKERS

A sample is decoded, cropped to 224 × 224 at random, flipped and normalised. No model takes the batches.
"""

import sys
import time

import torch
from torchvision.datasets import ImageFolder  # type: ignore[import-untyped]
from torchvision.io import decode_image  # type: ignore[import-untyped]
from torchvision.transforms import v2  # type: ignore[import-untyped]


def main() -> None:
    folder, decoder, workers = sys.argv[1], sys.argv[2], int(sys.argv[3])
    steps = [v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    transform = v2.Compose([*steps, v2.Normalize([0.5] * 3, [0.25] * 3, inplace=True)])
    images = ImageFolder(folder, transform, **({"loader": decode_image} if decoder == "tensor" else {}))
    loader = torch.utils.data.DataLoader(images, 64, shuffle=True, num_workers=workers, persistent_workers=workers > 0)
    seconds = []
    for _ in range(3):
        started = time.perf_counter()
        count = sum(len(labels) for _, labels in loader)
        seconds.append(time.perf_counter() - started)
    print(count / min(seconds))


if __name__ == "__main__":
    main()
