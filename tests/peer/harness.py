"""What the scripts that repeat a training in PyTorch share."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from safetensors.torch import load_file
from torch import Tensor

TOLERANCE = 1e-3

Case = TypeVar("Case")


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


def compare(description: str, cases: Sequence[Case], worst_error: Callable[[Case, Project], float]) -> int:
    """Reads the command line, goes through the cases, and returns the exit status."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--exp", default="target/release/exp", type=Path)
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
