#!/usr/bin/env python3
"""Time one PyTorch training step of benchmark models on a CUDA GPU, in the fastest ways that PyTorch has.

    torch_gpu.py MODEL:PRECISION ...

A step is that of torch_step.py, and is replayed as one CUDA graph. The precision is f32, tf32, or bf16 under autocast.
Each case has a process of its own. All of them compile side by side, and are then timed one after another. Prints
a JSON list with the fastest mode of each case.
"""

import argparse
import json
import multiprocessing
import statistics
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import cast

import torch
import torch_step
from torch import Tensor
from torch.nn import functional as F

# The batches of benchmarks/large_gpu.exp.
LARGE_BATCHES = {"resnet50": 256, "vit_b16": 256, "gpt2": 16, "lstm": 256}
SECONDS = 0.5

Step = Callable[[], None]


def make_step(name: str, precision: str, mode: str) -> tuple[Step, int]:
    """Returns the step, and the number of parameters."""
    build, shape = (torch_step.MODELS | torch_step.MORE | torch_step.LARGE)[name]
    shape = (LARGE_BATCHES.get(name, shape[0]), *shape[1:])
    with torch.device("cuda"):
        model = build()
    samples, labels = torch_step.random_batch(model, shape, torch.device("cuda"))
    if mode != "eager" and len(shape) == 4:
        model = model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        samples = samples.contiguous(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9, fused=True)

    def loss_of(samples: Tensor, labels: Tensor) -> Tensor:
        with torch.autocast("cuda", torch.bfloat16, enabled=precision == "bf16", cache_enabled=False):
            return F.cross_entropy(model(samples), labels)

    forward = torch.compile(loss_of, dynamic=False) if mode == "compile" else loss_of

    def step() -> None:
        optimizer.zero_grad()
        forward(samples, labels).backward()
        optimizer.step()

    return step, sum(parameter.numel() for parameter in model.parameters())


def record(step: Step) -> torch.cuda.CUDAGraph:
    """Takes the step a few times, and then makes a graph of it."""
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(3):
            step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        step()
    return graph


def replay_ms(graph: torch.cuda.CUDAGraph) -> float:
    """The median time to replay a graph and wait for it."""
    times: list[float] = []
    while len(times) < 5 or sum(times) < SECONDS:
        start = time.perf_counter()
        graph.replay()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def run_case(name: str, precision: str, parent: Connection) -> None:
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision != "f32"
    has_images = len((torch_step.MODELS | torch_step.MORE | torch_step.LARGE)[name][1]) == 4
    modes = ["eager", "channels_last", "compile"] if has_images else ["eager", "compile"]
    steps = {mode: make_step(name, precision, mode) for mode in modes}
    # cuDNN keeps the algorithms of this first step apart, so it chooses anew once the GPU is quiet.
    torch.backends.cudnn.deterministic = True
    steps["compile"][0]()
    torch.cuda.empty_cache()
    parent.send("compiled")
    parent.recv()
    torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = False, True
    rows = []
    for mode, (step, parameters) in steps.items():
        rows.append({"mode": mode, "parameters": parameters, "step_ms": replay_ms(record(step))})
        torch.cuda.empty_cache()
    parent.send({"model": name, "precision": precision} | min(rows, key=lambda row: cast(float, row["step_ms"])))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="+", metavar="MODEL:PRECISION")
    context, cases, rows = multiprocessing.get_context("spawn"), [], []
    for case in parser.parse_args().cases:
        own_end, their_end = context.Pipe()
        process = context.Process(target=run_case, args=(*case.split(":"), their_end))
        process.start()
        their_end.close()
        cases.append((process, own_end))
    try:
        for _, pipe in cases:
            pipe.recv()
        for process, pipe in cases:
            pipe.send("go")
            rows.append(pipe.recv())
            process.join()
    finally:
        for process, _ in cases:
            process.kill()
    print(json.dumps(rows))


if __name__ == "__main__":
    main()
