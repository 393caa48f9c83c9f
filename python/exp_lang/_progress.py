"""Show a run's progress: as one output that changes in a notebook, and as lines anywhere else."""

import sys
from typing import Any


class Progress:
    def __init__(self) -> None:
        # Only a program that has imported IPython can be a notebook.
        self.ipython: Any = sys.modules.get("IPython")
        self.in_a_notebook = self.ipython is not None and hasattr(self.ipython.get_ipython(), "kernel")
        self.output: Any = None
        self.total = self.finished = 0
        self.running: dict[str, str] = {}

    def __call__(self, event: dict[str, Any]) -> None:
        name = ", ".join(f"{axis} = {value}" for axis, value in event.get("axes", {}).items()) or event.get("trial")
        match event["event"]:
            case "planned":
                self.total = self.finished + event["to_train"]
                line = f"{event['stored']} of {event['trials']} trials are stored"
            case "downloading":
                line = f"downloading {event['url']}"
            case "step" if event["loss"] is not None:
                line = self.running[event["trial"]] = f"{name}: epoch {event['epoch']}, loss {event['loss']:.4f}"
            case "epoch":
                metrics = ", ".join(f"{key} {own:.4f}" for key, own in event["metrics"].items() if own is not None)
                line = self.running[event["trial"]] = f"{name}: epoch {event['epoch']}, {metrics}"
            case "finished":
                self.finished += 1
                self.running.pop(event["trial"], None)
                line = f"{name}: {event['status']} in {event['seconds']:.1f} s"
            case _:
                return
        if self.in_a_notebook:
            count = f"{self.finished} of {self.total} trials trained" if self.total else line
            self.show("\n".join([count, *self.running.values()]))
        elif event["event"] != "step":
            print(line, file=sys.stderr)

    def show(self, text: str) -> None:
        if self.output is None:
            self.output = self.ipython.display.display({"text/plain": text}, raw=True, display_id=True)
        else:
            self.output.update({"text/plain": text}, raw=True)
