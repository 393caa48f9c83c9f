#!/usr/bin/env python3
"""Measure how many times faster bf16 is than f32, for the models of benchmarks/large.exp.

    precision.py [--exp target/release/exp] [--rounds 3]

The speed of a shared machine changes within seconds. So two processes time their steps at once, and take turns of a few
milliseconds in which the other is stopped. Both then meet the same load, and each step takes twice its own time.
"""

import argparse
import json
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from measure import ROOT, run

# A step must last many turns.
TURN_SECONDS = 0.005


def step_times(commands: list[list[str]]) -> list[float]:
    """Runs each `exp bench` in its turns, and returns the milliseconds that it reports."""
    with ExitStack() as stack:
        outputs = [stack.enter_context(tempfile.TemporaryFile()) for _ in commands]
        processes = []
        for command, output in zip(commands, outputs):
            process = subprocess.Popen(command, stdout=output, stderr=subprocess.DEVNULL)
            stack.callback(process.kill)
            process.send_signal(signal.SIGSTOP)
            processes.append(process)
        while any(process.poll() is None for process in processes):
            # One that has finished keeps its turn, or the other would speed up.
            for process in processes:
                process.send_signal(signal.SIGCONT)
                time.sleep(TURN_SECONDS)
                process.send_signal(signal.SIGSTOP)
        times = []
        for command, process, output in zip(commands, processes, outputs):
            if process.returncode != 0:
                sys.exit(f"{' '.join(command)} has failed")
            output.seek(0)
            times.append(json.load(output)[0]["step_ms"])
        return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--exp", default=ROOT / "target/release/exp", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    args, spec = parser.parse_args(), ROOT / "benchmarks/large.exp"
    for trial in run(args.exp, "check", spec).output["trials"]:
        model = trial["axes"]["model"]
        bench = [str(args.exp), "bench", str(spec), "--where", f"model == {model}", "--format", "json"]
        commands = [[*bench, "--set", f"precision={precision}"] for precision in ("f32", "bf16")]
        ratios = [f32 / bf16 for f32, bf16 in (step_times(commands) for _ in range(args.rounds))]
        print(f"{model:12} {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})", flush=True)


if __name__ == "__main__":
    main()
