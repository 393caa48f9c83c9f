#!/usr/bin/env python3
"""Time a step of PyTorch's DistributedDataParallel with Gloo, on two processes of one thread each.

    torch_ddp.py MODEL

Each has half of the model's batch and a core of its own. Batch-norm sees only that half, which saves PyTorch the
exchanges that exp makes. Prints the median in milliseconds, with and without channels-last, as JSON.
"""

import json
import os
import statistics
import sys
import tempfile
import time

import torch
from torch import distributed
from torch.multiprocessing.spawn import start_processes
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel
from torch_step import MODELS

RANKS = 2
WARM_UP, STEPS = 3, 12


def median_ms(name: str, layout: torch.memory_format) -> float:
    build, (batch, *shape) = MODELS[name]
    model = build().to(memory_format=layout)  # type: ignore[call-overload]
    model = DistributedDataParallel(model, broadcast_buffers=False, gradient_as_bucket_view=True)
    images = torch.randn(batch // RANKS, *shape).contiguous(memory_format=layout)
    labels = torch.randint(10, [batch // RANKS])
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9, fused=True)
    times = []
    for _ in range(WARM_UP + STEPS):
        started = time.perf_counter()
        optimizer.zero_grad()
        F.cross_entropy(model(images), labels).backward()
        optimizer.step()
        times.append(time.perf_counter() - started)
    return 1e3 * statistics.median(times[WARM_UP:])


def work(rank: int, name: str, folder: str) -> None:
    os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[rank]])
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=RANKS)
    times = [median_ms(name, layout) for layout in (torch.contiguous_format, torch.channels_last)]
    distributed.barrier()
    if rank == 0:
        print(json.dumps(times), flush=True)
    # Gloo's threads may abort a process that is torn down in order.
    os._exit(0)


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as meeting:
        start_processes(work, (sys.argv[1], meeting), RANKS)
