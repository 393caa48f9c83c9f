#!/usr/bin/env python3
"""Measure what the plan saves on whole grids.

    grid.py [--exp target/release/exp] [--data /usr/share/datasets/fashion-mnist] [loop] [asha] [stored]

loop:   24 LeNet trials against a PyTorch loop over them, in the build and mode that is fastest for one epoch.
asha:   the best trial and the epochs of a grid of 27, with `stop = asha` and without.
stored: the time to answer for 1,000 and 10,000 trials that are all stored.
"""

import argparse
import itertools
import statistics
from pathlib import Path

from measure import PEER, ROOT, pythons, run, run_parts, run_process

SPEC = ROOT / "benchmarks/grid.exp"
TINY = """dataset d { train = noise([4], classes = 2, count = 16), val = 0.5 }
experiment e { data = d, model = dense(classes), epochs = 1, place = cpu, grid { seed = range(TRIALS) } }
"""


def loop(args: argparse.Namespace, folder: Path) -> None:
    planned = run(args.exp, "plan", SPEC, "lengths", "--store", folder).output
    ours = run(args.exp, "run", SPEC, "lengths", "--store", folder)
    trials = [f"{row['axes']['lr']}:{row['axes']['epochs']}" for row in ours.output]
    ways = itertools.product(pythons(), ("eager", "channels_last"))
    commands = [(python, PEER / "torch_lenet.py", args.data, mode) for python, mode in ways]
    fastest = min(commands, key=lambda command: run_process(*command, "0.01:1").seconds)
    theirs = run_process(*fastest, *trials)
    best = max(row["metrics"]["test_accuracy"] for row in ours.output)
    print(f"the plan: {planned['epochs_planned']} of {planned['epochs_asked']} epochs in {planned['seconds']:.1f} s")
    print(f"{ours.seconds:6.1f} s, best test accuracy {best:.4f}: exp, {len(trials)} trials")
    print(f"{theirs.seconds:6.1f} s, best test accuracy {max(theirs.output):.4f}: {fastest[0]}, {fastest[3]}")
    print(f"exp is {theirs.seconds / ours.seconds:.2f} times as fast")


def asha(args: argparse.Namespace, folder: Path) -> None:
    for stop in ("asha", "none"):
        rows = run(args.exp, "run", SPEC, "recipes", "--set", f"stop={stop}", "--store", folder).output
        best = next(row for row in rows if row["best"])
        val, test = (best["metrics"][f"{split}_accuracy"] for split in ("val", "test"))
        epochs = sum(row["epochs"] for row in rows)
        print(f"stop = {stop}: {epochs} epochs, val accuracy {val:.4f}, test accuracy {test:.4f} with {best['axes']}")


def stored(args: argparse.Namespace, folder: Path) -> None:
    for trials in (1_000, 10_000):
        (folder / "tiny.exp").write_text(TINY.replace("TRIALS", str(trials)))
        _, *again = (run(args.exp, "run", folder / "tiny.exp", "--store", folder / "store") for _ in range(6))
        assert sum(row["cached"] for row in again[0].output) == trials
        print(f"{trials} stored trials: {statistics.median(one.seconds for one in again):.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="/usr/share/datasets/fashion-mnist", help="where PyTorch finds the files")
    run_parts(parser, loop, asha, stored)
