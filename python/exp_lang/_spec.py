"""Turn a spec, its data and its overrides into the words of a command line."""

import hashlib
import io
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import pandas as pd

# A file, or the text of a spec.
Spec = str | os.PathLike[str]
Data = pd.DataFrame | pd.Series | np.ndarray


class Options(TypedDict, total=False):
    """What every function that takes a spec also takes. But for `data`, these are flags of the command line.

    Each name in `data` stands in the spec for a file with that DataFrame, as Parquet, or with that array, as .npy.
    A string in `set` or `grid` is an expression, such as "adam(0.01)". Give a file as a Path.
    """

    data: Mapping[str, Data]
    set: Mapping[str, object]
    grid: Mapping[str, object]
    where: str
    device: str
    machine: str | os.PathLike[str]
    store: str | os.PathLike[str]
    threads: int


def expression(value: object) -> str:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    match value:
        case str():
            return value
        case None | bool():
            return str(value).lower()
        case int() | float() if math.isfinite(value):
            return repr(value)
        case os.PathLike():
            return '"' + os.fsdecode(value).replace("\\", "\\\\").replace('"', '\\"') + '"'
        case tuple() if len(value) > 1:
            return f"({', '.join(map(expression, value))})"
        case Sequence():
            return f"[{', '.join(map(expression, value))}]"
    raise TypeError(f"a spec has no value like {value!r}")


def file_of(data: Data) -> tuple[bytes, str]:
    """Returns the contents and the ending of a file. An index becomes a column if it has a name."""
    file = io.BytesIO()
    if isinstance(data, pd.DataFrame):
        named = [name for name in data.index.names if name is not None and name not in data.columns]
        table = (data.reset_index(named) if named else data).rename(columns=str)
        # Parquet has no intervals, which `pd.cut` makes.
        for name in table.select_dtypes("category"):
            if isinstance(table[name].cat.categories, pd.IntervalIndex):
                table[name] = table[name].cat.rename_categories(str)
        table.to_parquet(file, index=False)
        return file.getvalue(), ".parquet"
    array: Any = np.ma.filled(data.astype(float), np.nan) if isinstance(data, np.ma.MaskedArray) else np.asarray(data)
    if array.dtype == object and all(isinstance(item, str) for item in array.flat):
        array = array.astype(str)
    np.save(file, array, allow_pickle=False)
    return file.getvalue(), ".npy"


def write_once(folder: Path, start: str, contents: bytes, ending: str) -> Path:
    """The file is named after its contents, so two processes that write it at once do each other no harm."""
    path = folder.absolute() / f"{start}{hashlib.sha256(contents).hexdigest()[:16]}{ending}"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(f".{os.getpid()}")
        unfinished.write_bytes(contents)
        unfinished.replace(path)
    return path


def is_a_text(spec: Spec) -> bool:
    return isinstance(spec, str) and "{" in spec and not os.path.isfile(spec)


@contextmanager
def arguments(spec: Spec | None, options: Options) -> Iterator[list[str]]:
    """Gives the flags, then `--`, and then the file of the spec if there is one."""
    if unknown := sorted(options.keys() - Options.__annotations__.keys()):
        raise TypeError(f"there is no option {unknown[0]!r}; the options are {', '.join(Options.__annotations__)}")
    store = options.get("store") or os.environ.get("EXP_STORE") or ".exp"
    # A stored trial names these files, so they stay.
    folder = Path(f"{Path(store).absolute()}-data")
    files = {name: write_once(folder, "", *file_of(data)) for name, data in options.get("data", {}).items()}
    text = str(spec) if spec is not None and is_a_text(spec) else None
    if text is not None:
        for name in [name for name in files if not re.search(rf"^\s*let\s+{re.escape(name)}\b", text, re.MULTILINE)]:
            text += f"\nlet {name} = {expression(files.pop(name))}"

    words = [f"--set={name}={expression(value)}" for name, value in {**files, **options.get("set", {})}.items()]
    words += [f"--grid={name}={expression(values)}" for name, values in options.get("grid", {}).items()]
    words += [f"--{name}={value}" for name, value in options.items() if name not in ("data", "set", "grid")]
    if text is None:
        yield [*words, "--", *([] if spec is None else [os.fspath(spec)])]
        return
    # It is in the current folder, because a spec's paths are relative to its file.
    file = write_once(Path(), ".text-", text.encode(), ".exp")
    try:
        yield [*words, "--", file.name]
    finally:
        file.unlink(missing_ok=True)
