#!/usr/bin/env python3
"""Time `exp bench` and PyTorch in turn, and print how many times faster exp is.

    compare.py [--exp target/release/exp] [--isa avx2] [--bf16] [--rounds 2] [--mean 1.7] [--least 1.2]
    compare.py --spec specs/bench_more.exp vgg mobilenet gpt
    compare.py --spec benchmarks/large.exp resnet50 vit_b16 gpt2 lstm

Each side keeps its best median over the rounds; PyTorch's is also the best over its builds
(setup.sh) and modes. Exits 1 where the geometric mean or the least ratio is below the one given.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
PEERS = Path(os.environ.get("EXP_PEER", Path.home() / ".cache/exp-peer"))
AVX2 = {
    "EXP_ISA": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
}

Row = dict[str, Any]


def output(command: list[object], env: dict[str, str]) -> str:
    return subprocess.run(
        [str(word) for word in command], env=env, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def keep_fastest(best: dict[int, Row], rows: list[Row]) -> None:
    """Rows are matched by parameter count, which also shows that both sides ran the same model."""
    for row in rows:
        if row["step_ms"] < best.get(row["parameters"], {"step_ms": float("inf")})["step_ms"]:
            best[row["parameters"]] = row


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", help="PyTorch's names for the models of --spec")
    parser.add_argument("--exp", default="target/release/exp")
    parser.add_argument("--spec", default=HERE.parents[1] / "specs/bench.exp")
    parser.add_argument("--peer", default=HERE / "torch_step.py")
    parser.add_argument("--modes", default="eager,channels_last")
    parser.add_argument("--isa", choices=["avx2"])
    parser.add_argument("--bf16", action="store_true", help="time `precision = bf16` against autocast")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--mean", type=float, default=0.0)
    parser.add_argument("--least", type=float, default=0.0)
    args = parser.parse_args()

    pythons = sorted(PEERS.glob("*/bin/python"))
    if not pythons:
        sys.exit(f"no PyTorch under {PEERS}: run {HERE / 'setup.sh'}")
    env = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    env.update(AVX2 if args.isa else {})

    our_flags = ["--set", "precision=bf16"] if args.bf16 else []
    their_flags = ["--precision", "bf16"] if args.bf16 else []

    ours: dict[int, Row] = {}
    theirs: dict[int, Row] = {}
    for _ in range(args.rounds):
        for python in pythons:
            keep_fastest(ours, json.loads(output([args.exp, "bench", args.spec, "--format", "json", *our_flags], env)))
            command = [python, args.peer, *args.models, "--modes", args.modes, "--seconds", "1.5", *their_flags]
            lines = output(command, env).splitlines()
            keep_fastest(theirs, [json.loads(line) | {"build": python.parents[1].name} for line in lines])
    if ours.keys() != theirs.keys():
        sys.exit(f"parameter counts differ: exp {sorted(ours)}, PyTorch {sorted(theirs)}")

    ratios = {count: peer["step_ms"] / ours[count]["step_ms"] for count, peer in theirs.items()}
    print(f"{'model':10} {'exp ms':>9} {'PyTorch ms':>11} {'ratio':>6}  PyTorch's best")
    for count, peer in theirs.items():
        times = f"{ours[count]['step_ms']:9.2f} {peer['step_ms']:11.2f} {ratios[count]:6.2f}"
        print(f"{peer['model']:10} {times}  {peer['build']}, {peer['mode']}, {peer['gflop_per_s']:.0f} GFLOP/s")
    mean, least = statistics.geometric_mean(ratios.values()), min(ratios.values())
    print(f"geometric mean {mean:.2f}, least {least:.2f}")
    return int(mean < args.mean or least < args.least)


if __name__ == "__main__":
    sys.exit(main())
