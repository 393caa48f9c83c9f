#!/usr/bin/env python3
"""Measure the memory and the time that large inputs take, and what finding copies adds to a first reading.

    reading.py [--exp target/release/exp] [--rounds 3] [--before OLDER_EXP] [memory] [copies]

Every command starts with an empty cache. A time is the CPU's, user and system, and the least of the rounds.
Exits 1 where a peak is 400 MB or more. Times are only reported, because machines are noisy.
"""

import argparse
import json
import os
import random
import string
import struct
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

from measure import run, run_parts

LIMIT_BYTES = 400e6
CATEGORIES = 1000
CLASSES = 10_000
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")

WIDE = """dataset sales { train = csv("sales.csv", label = "label") }
experiment wide {
  data = sales
  model = dense(16) -> relu -> dense(classes)
  epochs = 1
  place = cpu
}
"""
FOLDS = """dataset sales { train = csv("sales.csv", label = "label") }
experiment folds {
  data = sales(val = kfold(10, fold))
  model = dense(16) -> relu -> dense(classes)
  epochs = 1
  place = cpu
  grid { fold = range(10) }
}
"""
TEXT = """dataset line { train = text("line.txt", context = 64, tokenizer = "tokenizer.json") }
experiment tokens {
  data = line
  model = embedding(8) -> dense(classes)
  epochs = 1
  place = cpu
}
"""
MANY_CLASSES = """dataset points { train = csv("train.csv", label = "label"), val = none }
experiment many {
  data = points
  model = dense(classes)
  epochs = 1
  place = cpu
}
"""
READ = """dataset samples {{ train = {source}, val = 0.1{fields} }}
experiment read {{
  data = samples
  model = {model}
  place = cpu
}}
"""

Command = list[str | Path]


@dataclass
class Cost:
    seconds: float
    peak_bytes: int


def cost(command: Command) -> Cost:
    """With an empty cache, and an empty store unless the command names one. What it prints is thrown away."""
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile() as errors:
        environment = os.environ | {"XDG_CACHE_HOME": f"{scratch}/cache", "EXP_STORE": f"{scratch}/store"}
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=errors, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode != 0:
            errors.seek(0)
            sys.exit(f"{errors.read().decode()}{command} ended with {process.returncode}")
        return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)


def compare(commands: list[Command], rounds: int) -> list[Cost]:
    """Runs them in turn, so that noise falls on all alike. Each keeps its least time and its highest peak."""
    table = [[cost(command) for command in commands] for _ in range(rounds)]
    return [Cost(min(one.seconds for one in own), max(one.peak_bytes for one in own)) for own in zip(*table)]


# Inputs are written piece by piece, because a child's peak memory starts at its parent's size.


def write_sales(path: Path, size: int) -> None:
    draw = random.Random(0)
    with path.open("w") as file:
        size -= file.write("shop,price,label\n")
        while size > 0:
            shop, label = draw.randrange(CATEGORIES), draw.choice(["yes", "no"])
            size -= file.write(f"s{shop},{draw.uniform(0, 100):.3f},{label}\n")


def write_points(path: Path, rows: int, seed: int) -> None:
    draw = random.Random(seed)
    with path.open("w") as file:
        file.write("a,b,c,d,label\n")
        for row in range(rows):
            file.write("".join(f"{draw.gauss(0, 1):.4f}," for _ in range(4)) + f"c{row % CLASSES}\n")


def write_line(folder: Path, size: int) -> None:
    """Made-up words by Zipf's law, and a byte-level BPE tokenizer in which the 200 commonest are one token each."""
    draw = random.Random(0)
    words = ["".join(draw.choices(string.ascii_lowercase, k=draw.randint(2, 9))) for _ in range(5000)]
    weights = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))
    with (folder / "line.txt").open("w") as file:
        while size > 0:
            size -= file.write(" ".join(draw.choices(words, cum_weights=weights, k=12)) + ". ")

    space = "\u0120"
    tokens, merges = [space, ".", *string.ascii_lowercase], []
    for word in words[:200]:
        for at, letter in enumerate(word):
            start = space + word[:at]
            if start + letter not in tokens:
                tokens.append(start + letter)
                merges.append([start, letter])
    tokenizer = {
        "version": "1.0",
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True},
        "model": {"type": "BPE", "vocab": {token: number for number, token in enumerate(tokens)}, "merges": merges},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))


def write_images(folder: Path, count: int, side: int) -> None:
    """PNG files of colour noise, which cost less to decode than photographs, so that any other work shows."""

    def chunk(body: bytes) -> bytes:
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    draw = random.Random(0)
    header = b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    for index in range(count):
        rows = b"".join(b"\0" + draw.randbytes(3 * side) for _ in range(side))
        path = folder / str(index % 10) / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(header + chunk(b"IDAT" + zlib.compress(rows)) + chunk(b"IEND"))


def write_array(folder: Path, count: int, side: int) -> None:
    """IDX files that are not packed, which are the quickest to read."""
    draw = random.Random(0)
    with (folder / "images.idx").open("wb") as file:
        file.write(struct.pack(">4I", 0x803, count, side, side))
        for _ in range(count):
            file.write(draw.randbytes(side * side))
    (folder / "labels.idx").write_bytes(struct.pack(">2I", 0x801, count) + bytes(draw.choices(range(10), k=count)))


def write_spec(path: Path, text: str) -> Path:
    path.write_text(text)
    return path


def wide_category(exp: Path, folder: Path, size: int) -> Command:
    write_sales(folder / "sales.csv", size)
    return [exp, "run", write_spec(folder / "wide.exp", WIDE)]


def ten_folds(exp: Path, folder: Path, size: int) -> Command:
    write_sales(folder / "sales.csv", size)
    return [exp, "run", write_spec(folder / "folds.exp", FOLDS)]


def one_line(exp: Path, folder: Path, size: int) -> Command:
    write_line(folder, size)
    return [exp, "run", write_spec(folder / "text.exp", TEXT)]


def predictions(exp: Path, folder: Path, rows: int) -> Command:
    write_points(folder / "train.csv", 2 * CLASSES, seed=0)
    write_points(folder / "new.csv", rows, seed=1)
    run(exp, "run", write_spec(folder / "many.exp", MANY_CLASSES), "--store", folder / "store")
    return [exp, "predict", "many", folder / "new.csv", "--store", folder / "store"]


def memory(args: argparse.Namespace, scratch: Path) -> None:
    cases: list[tuple[str, Callable[[Path, Path, int], Command], int]] = [
        ("15 MB of CSV with a wide category", wide_category, 15_000_000),
        ("ten folds of 1.5 MB of it", ten_folds, 1_500_000),
        ("20 MB of text in one line", one_line, 20_000_000),
        ("100,000 predictions of 10,000 classes", predictions, 100_000),
    ]
    missed = []
    print(f"{'case':38} {'peak MB':>8} {'a tenth':>8} {'seconds':>8} {'a tenth':>8} {'ratio':>6}")
    for name, prepare, size in cases:
        commands = [prepare(args.exp, Path(tempfile.mkdtemp(dir=scratch)), own) for own in (size, size // 10)]
        whole, tenth = compare(commands, args.rounds)
        peaks = f"{whole.peak_bytes / 1e6:8.0f} {tenth.peak_bytes / 1e6:8.0f}"
        print(f"{name:38} {peaks} {whole.seconds:8.2f} {tenth.seconds:8.2f} {whole.seconds / tenth.seconds:6.1f}")
        if whole.peak_bytes >= LIMIT_BYTES:
            missed.append(name)
    if missed:
        sys.exit(f"{LIMIT_BYTES / 1e6:.0f} MB or more: {'; '.join(missed)}")


def copies(args: argparse.Namespace, scratch: Path) -> None:
    """`duplicates = independent` spares only `exp check` the search, and that reads a whole source only if it is a
    table. Other commands take fingerprints anyway, for the record of what was trained on, so there only an `exp` that
    finds no copies at all shows the whole cost.
    """
    write_sales(scratch / "sales.csv", 15_000_000)
    write_images(scratch / "images", count=10_000, side=64)
    write_array(scratch, count=60_000, side=28)
    cases = [
        ("CSV", "check", 'csv("sales.csv", label = "label")'),
        ("CSV", "data", 'csv("sales.csv", label = "label")'),
        ("PNG files", "data", 'images("images")'),
        ("IDX", "data", 'idx("images.idx", "labels.idx")'),
    ]
    if FASHION_MNIST.is_dir():
        files = f'"{FASHION_MNIST}/train-images-idx3-ubyte.gz", "{FASHION_MNIST}/train-labels-idx1-ubyte.gz"'
        cases.append(("Fashion-MNIST", "data", f"idx({files})"))

    print(f"{'source':14} {'command':8} {'seconds':>8} {'independent':>12} {'adds':>6}", end="")
    print(f" {'before':>12} {'adds':>6}" if args.before else "")
    for name, verb, source in cases:
        model = "dense(classes)" if name == "CSV" else "flatten -> dense(classes)"
        default = write_spec(scratch / "default.exp", READ.format(source=source, model=model, fields=""))
        text = READ.format(source=source, model=model, fields=", duplicates = independent")
        commands: list[Command] = [[args.exp, verb, default], [args.exp, verb, write_spec(scratch / "apart.exp", text)]]
        if args.before:
            commands.append([args.before, verb, default])
        own, *others = compare(commands, args.rounds)
        columns = "".join(f" {other.seconds:12.3f} {own.seconds / other.seconds - 1:+6.0%}" for other in others)
        print(f"{name:14} {verb:8} {own.seconds:8.3f}{columns}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--before", type=Path, help="an exp that finds no copies, to compare first readings with")
    run_parts(parser, memory, copies)


if __name__ == "__main__":
    main()
