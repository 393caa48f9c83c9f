#!/usr/bin/env python3
"""Measure what a second worker gains, on two cores.

    workers.py [--exp target/release/exp] [steps] [dense] [slow]

steps: a step on two workers of one thread each, against one such worker.
dense: the same for the model of specs/async_sgd.exp at a batch of 64, with each placement of that study.
slow:  a parameter server with `dispatch` and without, while another process takes half of one worker's core.
"""

import argparse
import os
import statistics
import subprocess
import sys
from pathlib import Path

from measure import ROOT, run, run_parts

ONE = "cpu(threads = 1)"
ROUNDS = 5
SLOWED = """use std.models.lenet5
dataset d { train = noise([1, 28, 28], classes = 10, count = 100_000) }
experiment e {
  data = d, model = lenet5, optimizer = sgd(0.01), batch = 512, epochs = 1
  place = parameter_server(cpu(threads = 1), workers = 2, dispatch = dispatch, courier = false)
  grid { dispatch = [false, true] }
}
"""


def steps(args: argparse.Namespace, folder: Path) -> None:
    cases = {
        "resnet20": ("data_parallel", [ROOT / "specs/bench.exp", "--where", "model == resnet20"]),
        "vit": ("data_parallel", [ROOT / "specs/bench.exp", "--where", "model == vit"]),
        "towers": ("model_parallel", [ROOT / "specs/alexnet_towers.exp", "--set", "data.stand_in=142"]),
    }
    for name, (kind, flags) in cases.items():
        places = f"place=[{ONE}, {kind}({ONE}, workers = 2)]"
        rounds = [run(args.exp, "bench", *flags, "--grid", places).output for _ in range(ROUNDS)]
        one, two = (min(rows[at]["step_ms"] for rows in rounds) for at in (0, 1))
        print(f"{name:9} {kind:15} {one:8.1f} ms on one, {two:8.1f} ms on two: {one / two:.2f} times")


def dense(args: argparse.Namespace, folder: Path) -> None:
    rounds = [run(args.exp, "bench", ROOT / "specs/async_sgd.exp", "--set", "batch=64").output for _ in range(ROUNDS)]
    times = [min(row["step_ms"] for row in rows) for rows in zip(*rounds)]
    for row, time in zip(rounds[0], times):
        print(f"{time:6.2f} ms, {times[0] / time:.2f} times one worker: {row['axes']['place']}")


def slow(args: argparse.Namespace, folder: Path) -> None:
    cores = sorted(os.sched_getaffinity(0))[:2]
    (folder / "slow.exp").write_text(SLOWED)
    os.sched_setaffinity(0, cores)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as rival:
        try:
            os.sched_setaffinity(rival.pid, cores[1:])
            rounds = [
                run(args.exp, "run", folder / "slow.exp", "--fresh", "--store", folder / "store") for _ in range(ROUNDS)
            ]
        finally:
            rival.kill()
    fixed, free = (statistics.median(one.output[at]["samples_per_s"] for one in rounds) for at in (0, 1))
    print(f"{fixed:.0f} samples a second with fixed shares, {free:.0f} with dispatch: {free / fixed:.2f} times")


if __name__ == "__main__":
    run_parts(argparse.ArgumentParser(description=__doc__), steps, dense, slow)
