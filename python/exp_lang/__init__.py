"""Check, run and read the experiments of `exp` from Python and from notebooks.

    import exp_lang

    trials = exp_lang.run("study.exp", set={"epochs": 3})
    exp_lang.predict(trials, new_rows)

Each function runs the `exp` command that this package has installed, and shares its store.
"""

from ._commands import Report, check, plan, predict, report, results, run
from ._process import ExpError, ExpWarning
from ._spec import Options

__all__ = ["ExpError", "ExpWarning", "Options", "Report", "check", "plan", "predict", "report", "results", "run"]
