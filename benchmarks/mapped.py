#!/usr/bin/env python3
"""Measure data that is larger than the memory it may take: mapped tokens and arrays, tables, windows, and tokenising.

    mapped.py [--exp target/release/exp] [--gigabytes 4] [mapped] [tables] [windows] [tokenising]

Private memory is the peak of RssAnon, which leaves out the pages of mapped files, since the kernel may drop those.
Exits 1 where a mapped file costs 500 MB or more. Times are only reported, because machines are noisy.
"""

import argparse
import os
import random
import re
import struct
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from measure import run_parts
from reading import TEXT, write_line, write_spec

LIMIT_BYTES = 500e6
PIECE = 1 << 24
SPEC = """dataset d {{ {data} }}
experiment e {{ data = d, model = {model}, place = cpu, batch = 16, steps = 500 }}
"""


@dataclass
class Usage:
    seconds: float
    cpu_seconds: float
    private_bytes: int


def usage(scratch: Path, *command: str | Path) -> Usage:
    """The cache is kept from one command to the next, and the store is not."""
    environment = os.environ | {"XDG_CACHE_HOME": f"{scratch}/cache", "EXP_STORE": tempfile.mkdtemp(dir=scratch)}
    with tempfile.TemporaryFile() as errors:
        start, before, peak = time.perf_counter(), os.times(), 0
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=errors, env=environment)
        while process.poll() is None:
            found = re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            peak = max(peak, 1024 * int(found[1])) if found else peak
            time.sleep(0.005)
        if process.returncode != 0:
            errors.seek(0)
            sys.exit(errors.read().decode())
    return Usage(time.perf_counter() - start, sum(os.times()[2:4]) - sum(before[2:4]), peak)


def write_npy(path: Path, kind: str, shape: tuple[int, ...], pieces: list[int], values: bytes) -> None:
    """Each byte is one of `values`, and each piece has so many bytes."""
    header = repr({"descr": kind, "fortran_order": False, "shape": shape}).ljust(117).encode() + b"\n"
    draw, table = random.Random(0), (values * 256)[:256]
    with path.open("wb") as file:
        file.write(b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header if kind else b"")
        for size in pieces:
            file.write(draw.randbytes(size).translate(table))


def mapped(args: argparse.Namespace, scratch: Path) -> None:
    count = int(args.gigabytes * 1e9) // PIECE
    images = count * PIECE // (4 * 64 * 64)
    cases = [
        (
            "tokens",
            'train = tokens("x", 256, 2048), val = 0.0001',
            "embedding(8) -> dense(classes)",
            "",
            bytes(range(8)),
        ),
        ("array", 'train = npy("x", "y"), val = 0.01', "flatten -> dense(classes)", "<f4", bytes(range(0x3C, 0x40))),
    ]
    write_npy(scratch / "y", "|u1", (images,), [images], bytes(range(10)))
    print(f"{'file':8} {'run':24} {'seconds':>8} {'private MB':>11}")
    for name, data, model, kind, values in cases:
        write_npy(scratch / "x", kind, (images, 1, 64, 64), [PIECE] * count, values)
        # A file that has only just been written may still change within its time stamp, so it is not cached.
        time.sleep(3)
        spec = write_spec(scratch / "a.exp", SPEC.format(data=data, model=model))
        for what, steps in [("the first, with 1 step", 1), ("again, with 1 step", 1), ("again, with 500 steps", 500)]:
            own = usage(scratch, args.exp, "run", spec, "--set", f"steps={steps}")
            print(f"{name:8} {what:24} {own.seconds:8.2f} {own.private_bytes / 1e6:11.0f}", flush=True)
            if own.private_bytes >= LIMIT_BYTES:
                sys.exit(f"{LIMIT_BYTES / 1e6:.0f} MB or more")
        (scratch / "x").unlink()


def tables(args: argparse.Namespace, scratch: Path) -> None:
    draw = random.Random(0)
    with (scratch / "t.csv").open("w") as file:
        file.write("".join(f"x{column}," for column in range(60)) + "y\n")
        for row in range(1_000_000):
            file.write("".join(f"{draw.random():.5f}," for _ in range(60)) + f"{row % 3}\n")
    for cache in ("memory", "disk"):
        data = f'train = csv("t.csv", "y"), cache = {cache}, val = 0.01'
        own = usage(
            scratch, args.exp, "run", write_spec(scratch / "a.exp", SPEC.format(data=data, model="dense(classes)"))
        )
        size = (scratch / "t.csv").stat().st_size
        print(f"{size / 1e6:.0f} MB of CSV, cache = {cache:6} {own.seconds:6.2f} s {own.private_bytes / 1e6:5.0f} MB")


def windows(args: argparse.Namespace, scratch: Path) -> None:
    draw = random.Random(0)
    with (scratch / "series.csv").open("w") as file:
        file.write("time,a,b,c,d,e,f,y\n")
        for row in range(500_000):
            file.write(f"{row}" + "".join(f",{draw.gauss(0, 1):.3f}" for _ in range(7)) + "\n")
    for window in ("none", "(48, 12)", "(720, 96)"):
        data = f'train = csv("series.csv", "y"), time = "time", window = {window}, val = 0.01'
        spec = write_spec(scratch / "a.exp", SPEC.format(data=data, model="flatten -> dense(classes)"))
        own = usage(scratch, args.exp, "run", spec)
        print(f"window = {window:10} {own.seconds:6.2f} s {own.private_bytes / 1e6:5.0f} MB")


def tokenising(args: argparse.Namespace, scratch: Path) -> None:
    write_line(scratch, 100_000_000)
    time.sleep(3)
    command = [
        args.exp,
        "run",
        write_spec(scratch / "a.exp", TEXT.replace("}", ", val = 0.001 }", 1)),
        "--set",
        "steps=1",
    ]
    for what in ("100 MB of text", "the same again"):
        own = usage(scratch, *command)
        cores = own.cpu_seconds / own.seconds
        print(f"{what}: {own.seconds:.2f} s on {cores:.2f} of {os.cpu_count()} cores, {own.private_bytes / 1e6:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=4)
    run_parts(parser, mapped, tables, windows, tokenising)


if __name__ == "__main__":
    main()
