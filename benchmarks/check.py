#!/usr/bin/env python3
"""Time `exp check` on each spec in specs/, and on 10,000 trials over 100 distinct ResNets.

    check.py [--exp target/release/exp]

Exits 1 where a spec takes 20 ms or more, or the grid 1 s or 200 MB.
"""

import argparse
import statistics
import sys
from pathlib import Path

from measure import ROOT, run


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--exp", default=ROOT / "target/release/exp", type=Path)
    exp = parser.parse_args().exp
    cases = [(spec, 21, 0.02) for spec in sorted(ROOT.glob("specs/*.exp"))] + [(ROOT / "benchmarks/resnets.exp", 5, 1)]
    missed = False
    print(f"{'spec':20} {'trials':>7} {'models':>7} {'median ms':>10} {'peak MB':>8}")
    for spec, rounds, limit in cases:
        # A child's peak starts at its parent's size, so only the first run's counts.
        times, peak = [], 0.0
        for _ in range(rounds):
            one = run(exp, "check", spec)
            times.append(one.seconds)
            peak = peak or one.peak_bytes / 1e6
        trials, seconds = one.output["trials"], statistics.median(times)
        models = len({trial["parameters"] for trial in trials})
        print(f"{spec.name:20} {len(trials):7} {models:7} {seconds * 1000:10.1f} {peak:8.0f}")
        missed |= seconds >= limit or peak >= 200
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
