"""Run the `exp` binary, and turn its diagnostics into exceptions and warnings."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

DIAGNOSTIC = re.compile(r"^(error|warning)(?:\[(.*?)\])?: .*(?:\n(?:[ \t].*)?)*", re.MULTILINE)
# With this status some trials have failed, and the others have results.
SOME_FAILED = 3
POLL_SECONDS = 0.2


class ExpError(Exception):
    """The errors of a command, as it prints them. `codes` are for `exp explain`."""

    def __init__(self, text: str, codes: Sequence[str] = ()) -> None:
        super().__init__(text)
        self.codes = list(codes)


class ExpWarning(UserWarning):
    """A warning about a spec or its data, or the error of one trial among several."""


def binary() -> str:
    folders = [sysconfig.get_path("scripts"), sysconfig.get_path("scripts", sysconfig.get_preferred_scheme("user"))]
    found = shutil.which("exp", path=os.pathsep.join(folders)) or shutil.which("exp")
    if found is None:
        raise ExpError("the command `exp` is not installed; `pip install --force-reinstall exp-lang` brings it")
    return found


def interrupt(process: subprocess.Popen[bytes]) -> None:
    """Lets it save a checkpoint. A second interruption ends it at once."""
    try:
        process.send_signal(signal.SIGTERM if sys.platform == "win32" else signal.SIGINT)
        process.wait()
    finally:
        process.kill()


def call(command: str, words: Sequence[str], on_event: Callable[[dict[str, Any]], None] | None = None) -> Any:
    """Returns the JSON that a command prints."""
    with tempfile.TemporaryDirectory() as folder:
        output, errors, events = (Path(folder, name) for name in ("output", "errors", "events"))
        events.touch()
        line = [binary(), command, "--format=json", *([f"--events={events}"] if on_event else []), *words]
        with output.open("wb") as stdout, errors.open("wb") as stderr, events.open("rb") as log:
            # In a session of its own, it gets a Ctrl-C once, from here.
            process = subprocess.Popen(
                line, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, start_new_session=True
            )
            try:
                status, unfinished = None, b""
                while status is None:
                    with suppress(subprocess.TimeoutExpired):
                        status = process.wait(POLL_SECONDS)
                    *lines, unfinished = (unfinished + log.read()).split(b"\n")
                    if on_event is not None:
                        for event in lines:
                            on_event(json.loads(event))
            except BaseException:
                interrupt(process)
                raise
        said = errors.read_text(encoding="utf-8", errors="replace")
        found = list(DIAGNOSTIC.finditer(said))
        has_failed = status not in (0, SOME_FAILED)
        for each in found:
            if each[1] == "warning" or not has_failed:
                warnings.warn(each[0].strip(), ExpWarning, stacklevel=3)
        if has_failed:
            failures = [each for each in found if each[1] == "error"]
            text = "\n\n".join(each[0].strip() for each in failures) or f"{said}exp has ended with status {status}"
            raise ExpError(text, [each[2] for each in failures if each[2]])
        return json.loads(output.read_bytes())
