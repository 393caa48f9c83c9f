#!/usr/bin/env python3
"""Time five epochs of LeNet on Fashion-MNIST as whole processes, in exp and in PyTorch in turn.

    whole_run.py [--exp target/release/exp] [--data /usr/share/datasets/fashion-mnist] [--rounds 2]

Each side keeps its best time; PyTorch's is also the best over its builds (tests/peer/setup.sh) and modes.
"""

import argparse
import tempfile
from pathlib import Path

from measure import PEER, ROOT, pythons, run, run_process


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--exp", default=ROOT / "target/release/exp", type=Path)
    parser.add_argument("--data", default="/usr/share/datasets/fashion-mnist", help="where PyTorch finds the files")
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    ours, theirs = [], []
    for python in pythons() * args.rounds:
        with tempfile.TemporaryDirectory() as store:
            done = run(args.exp, "run", ROOT / "benchmarks/lenet.exp", "--store", store)
        ours.append((done.seconds, done.output[0]["metrics"]["test_accuracy"], "exp"))
        for mode in ("eager", "channels_last"):
            done = run_process(python, PEER / "torch_lenet.py", args.data, mode, "0.01:5")
            theirs.append((done.seconds, done.output[0], f"PyTorch, {python.parents[1].name}, {mode}"))
    for seconds, accuracy, side in (min(ours), min(theirs)):
        print(f"{seconds:6.1f} s, test accuracy {accuracy:.4f}: {side}")
    print(f"exp is {min(theirs)[0] / min(ours)[0]:.2f} times as fast")


if __name__ == "__main__":
    main()
