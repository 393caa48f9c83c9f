#!/usr/bin/env python3
"""Time exp beside PyTorch on a CUDA GPU. Run it with the Python that has PyTorch.

    gpu.py [--exp target/release/exp] [steps] [steps_f32] [steps_tf32] [grid] [speedrun]

steps:     a step of the six small models and the four large ones in bf16, against PyTorch's fastest mode.
steps_f32, steps_tf32: the six small ones in f32 and in TF32.
grid:      64 LeNets on MNIST against a PyTorch loop, from the start of each process to its end.
speedrun:  specs/cifar_speedrun.exp against the same recipe in PyTorch.

The last two read their data from the folder that EXP_DATA names.
"""

import argparse
import os
import statistics
import sys
from pathlib import Path

from measure import PEER, ROOT, run, run_parts, run_process

SMALL = ["mlp", "lenet", "cifarnet", "resnet20", "vit", "alexnet"]
LARGE = ["resnet50", "vit_b16", "gpt2", "lstm"]


def compare_steps(exp: Path, precision: str, models: list[str], specs: list[str]) -> None:
    peers = run_process(sys.executable, PEER / "torch_gpu.py", *(f"{model}:{precision}" for model in models)).output
    flags = ["--device", "cuda", "--set", f"precision={precision}"]
    rows = [row for spec in specs for row in run(exp, "bench", ROOT / spec, *flags).output]
    # Rows are matched by their parameters, which also shows that both sides ran the same model.
    ours, ratios = {row["parameters"]: row["step_ms"] for row in rows}, {}
    print(f"{precision:10} {'exp ms':>9} {'PyTorch ms':>11} {'ratio':>6}  PyTorch's best")
    for peer in peers:
        own, model = ours[peer["parameters"]], peer["model"]
        ratios[model] = peer["step_ms"] / own
        print(f"{model:10} {own:9.3f} {peer['step_ms']:11.3f} {ratios[model]:6.2f}  {peer['mode']}")
    print(f"geometric mean of the small ones: {statistics.geometric_mean(ratios[one] for one in SMALL):.2f}")


def steps(args: argparse.Namespace, _: Path) -> None:
    compare_steps(args.exp, "bf16", SMALL + LARGE, ["specs/bench.exp", "benchmarks/large_gpu.exp"])


def steps_f32(args: argparse.Namespace, _: Path) -> None:
    compare_steps(args.exp, "f32", SMALL, ["specs/bench.exp"])


def steps_tf32(args: argparse.Namespace, _: Path) -> None:
    compare_steps(args.exp, "tf32", SMALL, ["specs/bench.exp"])


def data_folder() -> Path:
    return Path(os.environ.get("EXP_DATA") or sys.exit("set EXP_DATA to the folder that has MNIST and CIFAR-10"))


def grid(args: argparse.Namespace, folder: Path) -> None:
    data = data_folder() / "mnist"
    spec = ROOT / "benchmarks/grid_gpu.exp"
    first, ours = (run(args.exp, "run", spec, "--store", folder / store) for store in ("first", "second"))
    trials = [f"{row['axes']['lr']}:1" for row in ours.output]
    theirs = run_process(sys.executable, PEER / "torch_lenet.py", data, "cuda", *trials)
    best = max(row["metrics"]["test_accuracy"] for row in ours.output)
    print(f"{ours.seconds:6.1f} s, best test accuracy {best:.4f}: exp, {len(trials)} trials")
    print(f"{first.seconds:6.1f} s: exp the first time, when it may have had to compile and test kernels")
    print(f"{theirs.seconds:6.1f} s, best test accuracy {max(theirs.output):.4f}: PyTorch")
    print(f"exp is {theirs.seconds / ours.seconds:.2f} times as fast")


def speedrun(args: argparse.Namespace, folder: Path) -> None:
    data = data_folder() / "cifar10/cifar-10-batches-bin"
    ours = run(args.exp, "run", ROOT / "specs/cifar_speedrun.exp", "--store", folder)
    theirs = run_process(sys.executable, PEER / "torch_speedrun.py", data)
    own = ours.output[0] | ours.output[0]["metrics"]
    for name, process, row in [("exp", ours, own), ("PyTorch", theirs, theirs.output)]:
        times = f"{row['seconds']:.2f} s of training in a process of {process.seconds:.1f} s"
        print(f"{times}, test accuracy {row['test_accuracy']:.4f}: {name}")
    print(f"exp trains {theirs.output['seconds'] / own['seconds']:.2f} times as fast")


if __name__ == "__main__":
    run_parts(argparse.ArgumentParser(description=__doc__), steps, steps_f32, steps_tf32, grid, speedrun)
