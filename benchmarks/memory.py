#!/usr/bin/env python3
"""Compare the memory that `exp check` estimates with the peak of `exp run`, for the models of specs/bench.exp.

    memory.py [--exp target/release/exp]

The estimate omits the program itself, so the peak of a run with ten weights is taken off each peak.
Exits 1 where an estimate is off by more than both 20% and 10 MB.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from measure import ROOT, run

SMALLEST = """
dataset few { train = noise([4], classes = 2, count = 8) }
experiment smallest { data = few, model = dense(classes), epochs = 1 }
"""


def peak_megabytes(exp: Path, *arguments: object) -> float:
    with tempfile.TemporaryDirectory() as store:
        return run(exp, "run", *arguments, "--store", store).peak_bytes / 1e6


def program_megabytes(exp: Path) -> float:
    with tempfile.TemporaryDirectory() as folder:
        spec = Path(folder) / "smallest.exp"
        spec.write_text(SMALLEST)
        return peak_megabytes(exp, spec)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--exp", default=ROOT / "target/release/exp", type=Path)
    exp, spec = parser.parse_args().exp, ROOT / "specs/bench.exp"
    missed = False
    program = program_megabytes(exp)
    print(f"the program itself: {program:.0f} MB")
    print(f"{'model':10} {'estimate MB':>12} {'peak MB':>8} {'off by':>7}")
    for trial in run(exp, "check", spec).output["trials"]:
        model, estimate = trial["axes"]["model"], trial["memory_bytes"]["cpu"] / 1e6
        peak = peak_megabytes(exp, spec, "--where", f"model == {model}") - program
        print(f"{model:10} {estimate:12.0f} {peak:8.0f} {estimate / peak - 1:+7.0%}")
        missed |= abs(estimate - peak) > max(0.2 * peak, 10)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
