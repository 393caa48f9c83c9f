#!/usr/bin/env python3
"""What threads and bf16 are worth for the models of specs/bench.exp, and their peak memory beside PyTorch's.

    scaling.py [--exp target/release/exp] [--threads 2] [--rounds 2]

Times are the best median over the rounds. A peak is the largest resident size of a process that repeats one model's
step; PyTorch's is the least over its builds (tests/peer/setup.sh).
"""

import argparse
from pathlib import Path

from measure import PEER, ROOT, pythons, run, run_process


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--exp", default=ROOT / "target/release/exp", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=2)
    args, spec = parser.parse_args(), ROOT / "specs/bench.exp"
    many = ["--threads", str(args.threads)]
    settings = [many, ["--threads", "1"], [*many, "--set", "precision=bf16"]]
    print(f"{'model':10} {'over 1 thread':>13} {'bf16 over f32':>14} {'peak MB':>8} {'PyTorch MB':>11}")
    for model in (trial["axes"]["model"] for trial in run(args.exp, "check", spec).output["trials"]):
        bench = ["bench", spec, "--where", f"model == {model}"]
        rounds = [[run(args.exp, *bench, *flags) for flags in settings] for _ in range(args.rounds)]
        together, alone, bf16 = (min(done.output[0]["step_ms"] for done in same) for same in zip(*rounds))
        step = [PEER / "torch_step.py", model, "--modes", "eager", "--seconds", "0", *many]
        peaks = rounds[0][0].peak_bytes / 1e6, min(run_process(python, *step).peak_bytes for python in pythons()) / 1e6
        print(
            f"{model:10} {alone / together:13.2f} {together / bf16:14.2f} {peaks[0]:8.0f} {peaks[1]:11.0f}", flush=True
        )


if __name__ == "__main__":
    main()
