"""What the scripts that hold exp against another program share."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from safetensors.torch import load_file
from torch import Tensor

TOLERANCE = 1e-3

Case = TypeVar("Case")
# What was looked at, and whether it is right.
Finding = tuple[str, bool]


@dataclass
class Project:
    """A scratch folder to run exp in."""

    exp: Path
    place: str
    folder: Path

    def call(self, *words: str) -> Any:
        command = [str(self.exp), *words, "--store", "store", "--format", "json"]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        return json.loads(done.stdout) if done.returncode == 0 else sys.exit(done.stderr)

    def run(self, spec: str, *experiments: str) -> Any:
        (self.folder / "spec.exp").write_text(spec)
        return self.call("run", "spec.exp", *experiments)

    def weights(self, experiment: str) -> dict[str, Tensor]:
        self.call("export", experiment, "--to", f"{experiment}.safetensors")
        return load_file(self.folder / f"{experiment}.safetensors")


def change_errors(
    start: Mapping[str, Tensor], ours: Mapping[str, Tensor], theirs: Mapping[str, Tensor]
) -> list[Tensor]:
    """For each tensor, how far the two ends are apart, relative to the way from the start."""
    return [(ours[name] - theirs[name]).norm() / ((theirs[name] - start[name]).norm() + 1e-3) for name in start]


def options(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--exp", default="target/release/exp", type=Path)
    return parser


def compare(description: str, cases: Sequence[Case], worst_error: Callable[[Case, Project], float]) -> int:
    """Reads the command line, goes through the cases, and returns the exit status."""
    parser = options(description)
    parser.add_argument("--place", default="cpu")
    args = parser.parse_args()
    passed = 0
    for case in cases:
        with tempfile.TemporaryDirectory() as folder:
            error = worst_error(case, Project(args.exp.resolve(), args.place, Path(folder)))
        passed += error <= TOLERANCE  # False for NaN too.
        print(f"error {error:.1e}, allowed {TOLERANCE:.0e}: {case}")
    print(f"{passed} of {len(cases)} agree with PyTorch")
    return int(passed < len(cases))


def log_softmax(logits: NDArray[Any]) -> NDArray[Any]:
    return logits - np.logaddexp.reduce(logits.astype(float), axis=-1, keepdims=True)


def probabilities(answers: Sequence[Any], classes: Iterable[str]) -> NDArray[Any]:
    """Of what `exp predict` has printed."""
    return np.array([[answer["probabilities"][name] for answer in answers] for name in classes]).T


def agreement(name: str, ours: ArrayLike, theirs: ArrayLike, allowed: float) -> Finding:
    """The error is relative to the largest of `theirs`, or to 1."""
    error = np.abs(np.subtract(ours, theirs)).max() / max(1.0, np.abs(theirs).max())
    is_right = np.shape(ours) == np.shape(theirs) and error <= allowed
    return f"error {error:.1e}, allowed {allowed:.0e}: {name}", bool(is_right)


def examine(description: str, parts: Iterable[Callable[[Project], Iterable[Finding]]]) -> int:
    """Reads the command line, gives each part a folder, and returns the exit status."""
    exp, outcomes = options(description).parse_args().exp.resolve(), []
    for part in parts:
        with tempfile.TemporaryDirectory() as folder:
            for what, is_right in part(Project(exp, "cpu", Path(folder))):
                print("ok   " if is_right else "WRONG", what, flush=True)
                outcomes.append(is_right)
    print(f"{sum(outcomes)} of {len(outcomes)} are right")
    return int(not (outcomes and all(outcomes)))
