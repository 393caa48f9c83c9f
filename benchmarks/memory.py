#!/usr/bin/env python3
"""Compare the memory that `exp check` estimates with the peak of `exp run`, for the models of specs/bench.exp.

    memory.py [--exp target/release/exp]

Exits 1 where an estimate is off by more than both 20% and 25 MB.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from measure import ROOT, run


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--exp", default=ROOT / "target/release/exp", type=Path)
    exp, spec = parser.parse_args().exp, ROOT / "specs/bench.exp"
    missed = False
    print(f"{'model':10} {'estimate MB':>12} {'peak MB':>8} {'off by':>7}")
    for trial in run(exp, "check", spec).output["trials"]:
        model, estimate = trial["axes"]["model"], trial["memory_bytes"]["cpu"] / 1e6
        with tempfile.TemporaryDirectory() as store:
            peak = run(exp, "run", spec, "--where", f"model == {model}", "--store", store).peak_bytes / 1e6
        print(f"{model:10} {estimate:12.0f} {peak:8.0f} {estimate / peak - 1:+7.0%}")
        missed |= abs(estimate - peak) > max(0.2 * peak, 25)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
