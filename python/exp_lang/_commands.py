"""The commands, each of which gives the JSON of the command line as a DataFrame."""

import html
import json
import os
import sys
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ._process import call
from ._progress import Progress
from ._spec import Options, Spec, arguments, file_of

if TYPE_CHECKING or sys.version_info >= (3, 11):
    from typing import Unpack
else:
    from typing_extensions import Unpack

# A command line holds only so much.
INPUTS_A_CALL = 500


def frame(rows: Sequence[dict[str, Any]]) -> pd.DataFrame:
    """Each axis and each metric is a column. An axis that is named like another key is called `axes.NAME`."""

    def flat(row: dict[str, Any]) -> dict[str, Any]:
        rest = {key: value for key, value in row.items() if key not in ("axes", "metrics")}
        first = {key: rest.pop(key) for key in ("experiment", "trial") if key in rest}
        axes = {f"axes.{name}" if name in row else name: value for name, value in row.get("axes", {}).items()}
        return {**first, **axes, **row.get("metrics", {}), **rest}

    return pd.json_normalize([flat(row) for row in rows])


def flags(**values: object) -> list[str]:
    given = {
        name.replace("_", "-"): value for name, value in values.items() if value is not None and value is not False
    }
    return [f"--{name}" if value is True else f"--{name}={value}" for name, value in given.items()]


def check(spec: Spec, **options: Unpack[Options]) -> pd.DataFrame:
    """Finds the errors in every trial and raises them. It returns each trial's parameters, FLOPs and memory."""
    with arguments(spec, options) as words:
        return frame(call("check", words)["trials"])


def plan(spec: Spec, *experiments: str, **options: Unpack[Options]) -> pd.DataFrame:
    """Lists the jobs that `run` would do, which are stored, and how long the others would take."""
    with arguments(spec, options) as words:
        return frame(call("plan", [*words, *experiments])["nodes"])


def run(
    spec: Spec,
    *experiments: str,
    fresh: bool = False,
    tag: str | None = None,
    mlflow: str | None = None,
    wandb: str | None = None,
    progress: bool = True,
    **options: Unpack[Options],
) -> pd.DataFrame:
    """Trains the trials that are not stored, and returns a row for each trial.

    If it is interrupted, the trials save checkpoints, and the same call goes on from there.
    """
    with arguments(spec, options) as words:
        line = [*flags(fresh=fresh, tag=tag, mlflow=mlflow, wandb=wandb), *words, *experiments]
        return frame(call("run", line, Progress() if progress else None))


def results(
    spec: Spec | None = None,
    *,
    history: bool = False,
    sort: str | None = None,
    mlflow: str | None = None,
    wandb: str | None = None,
    **options: Unpack[Options],
) -> pd.DataFrame:
    """Returns the stored results of a spec or of the whole store. With `history`, each epoch has a row."""
    with arguments(spec, options) as words:
        return frame(call("results", [*flags(history=history, sort=sort, mlflow=mlflow, wandb=wandb), *words]))


def trial_id(trial: "str | pd.Series[Any] | pd.DataFrame") -> str:
    if isinstance(trial, str):
        return trial
    if isinstance(trial, pd.Series):
        return str(trial["trial"])
    # As on the command line, a refitted trial comes before the best one.
    refitted = trial[trial["trained on"].notna()] if "trained on" in trial else trial.iloc[:0]
    chosen = trial if len(trial) == 1 else refitted if len(refitted) else trial[trial["best"]]
    if len(chosen) != 1:
        raise ValueError(f"{len(chosen)} of these trials are marked best; give one row, as in `trials.iloc[0]`")
    return str(chosen["trial"].iloc[0])


def typed(labels: "pd.Series[str]", classes: Iterable[str]) -> "pd.Series[Any]":
    """The command prints labels as texts. They become numbers or booleans if all classes are written as such."""
    values = {}
    for name in classes:
        with suppress(ValueError):
            values[name] = json.loads(name)
        if not isinstance(values.get(name), int | float) or json.dumps(values[name]) != name:
            return labels
    return labels.map(values) if values else labels


def predict(
    trial: "str | pd.Series[Any] | pd.DataFrame",
    inputs: "pd.DataFrame | pd.Series[str] | np.ndarray | Spec | Sequence[Spec]",
    *,
    output: str | None = None,
    top: int | None = None,
    tokens: int | None = None,
    temperature: float | None = None,
    seed: int | None = None,
    text: bool = False,
    device: str | None = None,
    store: str | os.PathLike[str] | None = None,
) -> pd.DataFrame:
    """Returns a row for each input. The rows of a DataFrame, or of a Series of texts, keep its index.

    `trial` is an id, an experiment's name, a row of results, or a table of results, which stands for its best trial.
    """
    text = text or isinstance(inputs, pd.Series)
    sampling = flags(tokens=tokens, temperature=temperature, seed=seed)
    words = [*flags(output=output, top=top, text=text, device=device, store=store), *sampling, "--", trial_id(trial)]
    if isinstance(inputs, pd.DataFrame | np.ndarray):
        with tempfile.TemporaryDirectory() as folder:
            contents, ending = file_of(inputs)
            file = Path(folder, f"inputs{ending}")
            file.write_bytes(contents)
            answers = frame(call("predict", [*words, str(file)])).drop(columns="input")
    else:
        each = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
        if isinstance(inputs, dict) or not all(isinstance(one, str | os.PathLike) for one in each):
            raise TypeError("give texts or files, or else a DataFrame, as in `frame.iloc[[0]]`, or an array")
        names = [os.fspath(one) for one in each]
        runs = (names[start : start + INPUTS_A_CALL] for start in range(0, len(names), INPUTS_A_CALL))
        answers = frame([row for some in runs for row in call("predict", [*words, *some])])
    for column in [name for name in answers.columns if name == "label" or name.endswith(".label")]:
        start = f"{column.removesuffix('label')}probabilities."
        classes = [name.removeprefix(start) for name in answers.columns if name.startswith(start)]
        answers[column] = typed(answers[column], classes)
    # A series in time gets one forecast, however many rows it has.
    if isinstance(inputs, pd.DataFrame | pd.Series) and len(answers) == len(inputs):
        return answers.set_axis(inputs.index)
    return answers


@dataclass(repr=False)
class Report:
    """A page with tables and plots, which a notebook shows."""

    html: str

    def _repr_html_(self) -> str:
        style = "width: 100%; height: 44rem; border: 0"
        sandbox = "allow-scripts allow-downloads"
        return f'<iframe sandbox="{sandbox}" style="{style}" srcdoc="{html.escape(self.html)}"></iframe>'


def report(
    spec: Spec | None = None,
    *,
    to: str | os.PathLike[str] | None = None,
    plots: str | os.PathLike[str] | None = None,
    pdf: bool = False,
    **options: Unpack[Options],
) -> Report:
    """Makes the report of a spec or of the whole store.

    `to` also saves the page. `plots` saves each plot as SVG, and with `pdf` as PDF too.
    """
    with arguments(spec, options) as words, tempfile.TemporaryDirectory() as folder:
        page = Path(to or Path(folder, "report.html"))
        call("report", [*flags(to=page, plots=plots, pdf=pdf), *words])
        return Report(page.read_text(encoding="utf-8"))
