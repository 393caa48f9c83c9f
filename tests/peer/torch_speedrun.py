#!/usr/bin/env python3
"""Train the recipe of specs/cifar_speedrun.exp on a CUDA GPU, and print its seconds and its test accuracy.

    torch_speedrun.py FOLDER

The images stay on the GPU and are augmented there. A step is compiled and replayed as one CUDA graph, and neither
compiling nor recording counts towards the seconds.
"""

import copy
import json
import sys
import time
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch_gpu import record

BATCH, EPOCHS, WARM_UP_EPOCHS, PAD = 1000, 10, 2, 2


def read(files: list[Path]) -> tuple[Tensor, Tensor]:
    data = bytearray(b"".join(file.read_bytes() for file in files))
    rows = torch.frombuffer(data, dtype=torch.uint8).cuda().view(-1, 3073)
    return rows[:, 1:].reshape(-1, 3, 32, 32) / 255, rows[:, 0].long()


def airbench() -> nn.Module:
    def conv(fan_in: int, fan_out: int) -> nn.Module:
        return nn.Conv2d(fan_in, fan_out, 3, padding=1, bias=False)

    layers: list[nn.Module] = [nn.Conv2d(3, 24, 2), nn.GELU()]
    for fan_in, width in [(24, 64), (64, 256), (256, 256)]:
        layers += [conv(fan_in, width), nn.MaxPool2d(2), nn.BatchNorm2d(width, momentum=0.4), nn.GELU()]
        layers += [conv(width, width), nn.BatchNorm2d(width, momentum=0.4), nn.GELU()]
    return nn.Sequential(*layers, nn.MaxPool2d(3), nn.Flatten(), nn.Linear(256, 10, bias=False))


def augmented(padded: Tensor, positions: Tensor) -> Tensor:
    """Flips and crops some of the `padded` images, which have their channels last."""
    steps = torch.arange(32, device="cuda")
    top, left = torch.randint(2 * PAD + 1, (2, len(positions), 1), device="cuda")
    columns = left + torch.where(torch.rand(len(positions), 1, device="cuda") < 0.5, 31 - steps, steps)
    return padded[positions[:, None, None], (top + steps)[:, :, None], columns[:, None, :]].permute(0, 3, 1, 2)


def main() -> None:
    torch.backends.cudnn.benchmark = True
    folder = Path(sys.argv[1])
    images, labels = read(sorted(folder.glob("data_batch_*.bin")))
    test_images, test_labels = read([folder / "test_batch.bin"])
    std, mean = torch.std_mean(images, (0, 2, 3), keepdim=True)
    padded = F.pad((images - mean) / std, [PAD] * 4, mode="reflect").permute(0, 2, 3, 1).contiguous()
    model = airbench().cuda().to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    initial = copy.deepcopy(model.state_dict())
    rate, positions = torch.zeros((), device="cuda"), torch.arange(BATCH, device="cuda")
    optimizer = torch.optim.SGD(model.parameters(), rate, 0.85, nesterov=True, weight_decay=0.002, fused=True)

    @torch.compile
    def loss_of(positions: Tensor) -> Tensor:
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
            logits = 0.125 * model(augmented(padded, positions))
            return F.cross_entropy(logits, labels[positions], label_smoothing=0.2)

    def step() -> None:
        optimizer.zero_grad()
        loss_of(positions).backward()
        optimizer.step()

    graph = record(step)
    model.load_state_dict(initial)
    for state in optimizer.state.values():
        state["momentum_buffer"].zero_()
    per_epoch = len(images) // BATCH
    warm_up, total = WARM_UP_EPOCHS * per_epoch, EPOCHS * per_epoch
    torch.cuda.synchronize()
    started = time.perf_counter()
    for epoch in range(EPOCHS):
        for update, batch in enumerate(torch.randperm(len(images), device="cuda").split(BATCH), epoch * per_epoch):
            rate.fill_(min((update + 1) / warm_up, (total - update) / (total - warm_up)))
            positions.copy_(batch)
            graph.replay()
    torch.cuda.synchronize()
    seconds = time.perf_counter() - started

    model.eval()
    with torch.inference_mode(), torch.autocast("cuda", torch.bfloat16):
        predictions = torch.cat([model((part - mean) / std).argmax(1) for part in test_images.split(BATCH)])
    print(json.dumps({"seconds": seconds, "test_accuracy": (predictions == test_labels).float().mean().item()}))


if __name__ == "__main__":
    main()
