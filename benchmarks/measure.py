"""Runs exp or PyTorch once, and says what that took."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
PEER = ROOT / "tests/peer"


@dataclass
class Run:
    seconds: float
    peak_bytes: int
    output: Any


def pythons() -> list[Path]:
    """One for each build of PyTorch."""
    folder = Path(os.environ.get("EXP_PEER", Path.home() / ".cache/exp-peer"))
    return sorted(folder.glob("*/bin/python")) or sys.exit(f"no PyTorch under {folder}: run {PEER / 'setup.sh'}")


def run(exp: Path, *arguments: object) -> Run:
    return run_process(exp, *arguments, "--format", "json")


def run_process(*command: object) -> Run:
    """From the start of a process that prints JSON to its end. The peak is its largest resident size."""
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        started = time.perf_counter()
        process = subprocess.Popen([str(word) for word in command], stdout=output, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if process.returncode != 0:
            sys.exit(errors.read().decode())
        return Run(seconds, usage.ru_maxrss * 1024, json.load(output))


def run_parts(parser: argparse.ArgumentParser, *parts: Callable[[argparse.Namespace, Path], None]) -> None:
    """Those that the command line names, or all, each with a scratch folder."""
    named = {part.__name__: part for part in parts}
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("--exp", default=ROOT / "target/release/exp", type=Path)
    parser.add_argument("parts", nargs="*", default=list(named))
    args = parser.parse_args()
    if unknown := set(args.parts) - set(named):
        parser.error(f"there is no part {unknown.pop()}")
    for name in args.parts:
        with tempfile.TemporaryDirectory() as folder:
            named[name](args, Path(folder))
