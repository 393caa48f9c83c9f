"""Send trials to a project of Weights & Biases. Each line of the input is all that is known of a trial, as JSON."""

import hashlib
import json
import math
import os
import sys
from pathlib import Path
from typing import Any

# The name of a file in an offline run, which says how far its trial had got. Online, the server knows that.
SENT = "exp-sent.json"


class Project:
    def __init__(self, path: str) -> None:
        # The current folder comes first on Python's path, and the client makes a folder `wandb` there.
        sys.path = [folder for folder in sys.path if folder]
        import wandb

        self.wandb: Any = wandb
        self.entity, _, self.name = path.rpartition("/")
        self.open_runs: dict[str, Any] = {}
        self.steps: dict[str, int] = {}

    def sent_offline(self, run_id: str) -> list[Any]:
        is_offline = os.environ.get("WANDB_MODE") in ("offline", "dryrun")
        folder = Path(os.environ.get("WANDB_DIR", ".")) / "wandb"
        return [json.loads(file.read_text()) for file in folder.glob(f"*-{run_id}/{SENT}") if is_offline]

    def send(self, trial: dict[str, Any]) -> None:
        run_id = f"{trial['trial']}-{hashlib.sha256(trial['experiment'].encode()).hexdigest()[:8]}"
        result = [trial["status"], trial["metrics"], trial["facts"].get("tag")]
        if run_id not in self.open_runs:
            earlier = self.sent_offline(run_id)
            if any(each["result"] == result for each in earlier):
                return
            run = self.open_runs[run_id] = self.wandb.init(
                entity=self.entity or None,
                project=self.name,
                id=run_id,
                name=trial["name"],
                group=trial["experiment"],
                config=trial["axes"],
                resume="allow",
                reinit="create_new",
                settings=self.wandb.Settings(silent=True, console="off", disable_git=True, x_disable_meta=True),
            )
            self.steps[run_id] = max([run.step - 1, *(each["step"] for each in earlier)])
        run = self.open_runs[run_id]
        for entry in trial["history"]:
            if entry["step"] > self.steps[run_id]:
                run.log({"epoch": entry["epoch"], **finite(entry["metrics"])}, step=entry["step"], commit=True)
                self.steps[run_id] = entry["step"]
        # The summary has the result's metrics, which need not be the last ones.
        run.summary.update({**finite(trial["metrics"]), **trial["facts"]})
        if trial["status"] != "running":
            Path(run.dir).with_name(SENT).write_text(json.dumps({"step": self.steps[run_id], "result": result}))
            self.open_runs.pop(run_id).finish(exit_code=int(trial["status"] not in ("done", "stopped")))


def finite(metrics: dict[str, Any]) -> dict[str, float]:
    return {key: math.nan if value is None else value for key, value in metrics.items()}


def main() -> None:
    try:
        project = Project(sys.argv[1])
        for line in sys.stdin:
            project.send(json.loads(line))
            print("exp: sent", flush=True)
    except ImportError:
        print(f"exp: {sys.executable} lacks the package wandb; `pip install wandb` adds it", flush=True)
    except Exception as error:
        print("exp:", *str(error).split() or [type(error).__name__], flush=True)


main()
