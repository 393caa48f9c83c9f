#!/usr/bin/env python3
"""Read exp's results with TensorBoard's reader, and run the Python of docs/pandas.md.

$EXP_PEER/mkl/readers/bin/python readers.py [--exp target/release/exp]
"""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from harness import Finding, Project, agreement, examine
from tensorboard.backend.event_processing.event_multiplexer import EventMultiplexer  # type: ignore[import-untyped]

PAGE = Path(__file__).parent.parent.parent / "docs/pandas.md"
SPEC = """dataset figures { train = shapes(count = 200, size = 8), val = 0.2, test = 0.2 }
experiment tune {
  data = figures, model = flatten -> dense(classes), optimizer = sgd(lr), batch = 16
  grid { lr = [0.01, 0.1], epochs = [2, 3], seed = range(2) }
}
"""


def tensorboard(project: Project) -> Iterator[Finding]:
    (project.folder / "a.exp").write_text(SPEC)
    rows = project.call("run", "a.exp", "--tensorboard", "live")
    history = project.call("results", "--history", "--tensorboard", "later")
    for folder in ("live", "later"):
        reader = EventMultiplexer().AddRunsFromDirectory(str(project.folder / folder)).Reload()
        runs = {name.split(",")[-1]: name for name in reader.Runs()}
        yield f"{folder}: one run for each trial", sorted(runs) == sorted(row["trial"] for row in rows)
        points = [point for row in rows for point in reader.Scalars(runs[row["trial"]], "loss/val")]
        yield f"{folder}: the steps", [point.step for point in points] == [epoch["step"] for epoch in history]
        losses = [epoch["metrics"]["val_loss"] for epoch in history]
        yield agreement(f"{folder}: the validation losses", [point.value for point in points], losses, 1e-6)
        ends = [reader.Scalars(runs[row["trial"]], "accuracy/test")[0].value for row in rows]
        yield agreement(f"{folder}: the test accuracies", ends, [row["metrics"]["test_accuracy"] for row in rows], 1e-6)


def pandas(project: Project) -> Iterator[Finding]:
    (project.folder / "study.exp").write_text(SPEC)
    variables = os.environ | {"PATH": f"{project.exp.parent}:{os.environ['PATH']}"}
    for language, program in [("sh", ["bash", "-e"]), ("python", [sys.executable, "-W", "error"])]:
        code = "".join(re.findall(f"```{language}\n(.*?)```", PAGE.read_text(), re.DOTALL))
        done = subprocess.run([*program, "-c", code], cwd=project.folder, env=variables, capture_output=True, text=True)
        print(done.stderr if done.returncode else "", end="")
        yield f"the {language} of {PAGE.name}", code != "" and done.returncode == 0


if __name__ == "__main__":
    sys.exit(examine(__doc__, [tensorboard, pandas]))
