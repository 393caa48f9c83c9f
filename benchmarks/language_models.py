#!/usr/bin/env python3
"""Measure transformers at their real size.

    language_models.py [--exp target/release/exp] [lora] [sentiment] [context] [sampling] [recompute] [shards] [check]

lora, sentiment  Train those specs beside transformers. They need $EXP_DATA, and `tests/peer/setup.sh mkl readers`.
context          The memory of a small GPT at a context and at ten times that.
sampling         The time of one more token from distilgpt2, by the context that it does not use.
recompute        GPT-2 at 8 x 1,024 tokens, with all of its memory and with half.
shards           GPT-2 on one worker, and on four with and without `shard`.
check            The time in which `exp check` judges a model of 7 billion parameters.
"""

import argparse
import json
import subprocess
import time
from pathlib import Path

from measure import PEER, ROOT, Run, pythons, run, run_parts, run_process

GPT = """use std.models.gpt
dataset d {{ train = noise([{context}], classes = {words}, count = {count}, tokens = true) }}
experiment e {{ data = d, model = {model}, optimizer = adamw(1e-4), batch = {batch}, epochs = 1, place = {place} }}
"""


def beside_transformers(ours: Run, *arguments: object) -> Run:
    python = next(each.parents[1] for each in pythons() if each.parents[1].name == "mkl") / "readers/bin/python"
    theirs = run_process(python, PEER / "torch_transformers.py", *arguments)
    seconds = ours.output[0]["seconds"], theirs.output["seconds"]
    print(f"{arguments[0]}: {seconds[0]:.1f} s against {seconds[1]:.1f} s, {seconds[1] / seconds[0]:.2f} times as fast")
    print(f"  peak {ours.peak_bytes / 1e6:.0f} MB against {theirs.peak_bytes / 1e6:.0f} MB")
    return theirs


def lora(args: argparse.Namespace, folder: Path) -> None:
    spec, steps = ROOT / "benchmarks/lora.exp", 20
    flags = ["--where", "rank == 8", "--set", f"steps={steps}", "--set", "plays.val=8e-3", "--store", folder]
    beside_transformers(run(args.exp, "run", spec, *flags), "lora", steps)


def sentiment(args: argparse.Namespace, folder: Path) -> None:
    ours = run(args.exp, "run", ROOT / "benchmarks/sentiment.exp", "--store", folder)
    theirs = beside_transformers(ours, "sentiment")
    print(
        f"  test accuracy {ours.output[0]['metrics']['test_accuracy']:.3f} against {theirs.output['test_accuracy']:.3f}"
    )


def train_gpt(args: argparse.Namespace, folder: Path, label: str, **fields: object) -> tuple[Run, int]:
    """Prints a line for two steps, and returns the run with the largest estimate of a device."""
    spec = folder / "gpt.exp"
    spec.write_text(GPT.format(count=2 * int(str(fields["batch"])), **fields))
    checked = run(args.exp, "check", spec).output["trials"][0]["memory_bytes"]
    done = run(args.exp, "run", spec, "--store", folder / label)
    estimates = ", ".join(f"{device} {size / 1e6:.0f}" for device, size in checked.items())
    result = done.output[0]
    print(
        f"{label:10} {result['seconds']:6.1f} s  peak {done.peak_bytes / 1e6:5.0f} MB  estimate {estimates} MB",
        end="  ",
    )
    print(f"loss {result['metrics']['train_loss']:.6f}  weights {result['weights_hash'][:12]}")
    return done, max(checked.values())


def context(args: argparse.Namespace, folder: Path) -> None:
    small = {"model": "gpt(256, 4, 4)", "words": 256, "batch": 1, "place": "cpu"}
    short, long = (train_gpt(args, folder, str(tokens), context=tokens, **small)[0] for tokens in (1024, 10240))
    print(f"ten times the context takes {long.peak_bytes / short.peak_bytes:.1f} times the memory")


def sampling(args: argparse.Namespace, folder: Path) -> None:
    (folder / "text.txt").write_text(" ".join(str(number) for number in range(1500)))
    for tokens in (256, 1024):
        (folder / "lm.exp").write_text(f"""let base = hub("distilbert/distilgpt2")
dataset d {{ train = text("text.txt", {tokens}, base), val = none }}
experiment e {{ data = d, model = pretrained(base), epochs = 0 }}
""")
        run(args.exp, "run", folder / "lm.exp", "--store", folder / "store")
        asked = ["predict", "e", "Once upon a time", "--temperature", 0, "--store", folder / "store", "--tokens"]
        few, many = (min(run(args.exp, *asked, count).seconds for _ in range(3)) for count in (10, 210))
        print(f"context {tokens:5}: {(many - few) / 200 * 1e3:.1f} ms a token, and {few:.2f} s for the first ten")


def recompute(args: argparse.Namespace, folder: Path) -> None:
    gpt2 = {"model": "gpt", "words": 50257, "context": 1024, "batch": 8}
    whole, usual = train_gpt(args, folder, "all", place="cpu", **gpt2)
    half, _ = train_gpt(args, folder, "half", place=f"cpu(memory = {usual // 2}B)", **gpt2)
    print(f"half the memory takes {half.output[0]['seconds'] / whole.output[0]['seconds']:.2f} times as long")


def shards(args: argparse.Namespace, folder: Path) -> None:
    gpt2 = {"model": "gpt", "words": 50257, "context": 64, "batch": 4}
    train_gpt(args, folder, "one", place="cpu", **gpt2)
    train_gpt(args, folder, "whole", place="data_parallel(cpu, 4)", **gpt2)
    train_gpt(args, folder, "sharded", place="data_parallel(cpu, 4, shard = true)", **gpt2)


def check(args: argparse.Namespace, folder: Path) -> None:
    (folder / "llama").mkdir()
    (folder / "llama/config.json").write_text(json.dumps({"model_type": "llama"}))
    (folder / "ids.bin").write_bytes(b"".join(number.to_bytes(2, "little") for number in range(32000)) * 2)
    for adapters in ("none", "lora"):
        for place in ("cuda", "data_parallel(cuda, 8)", "data_parallel(cuda, 8, shard = true)"):
            (folder / "llama.exp").write_text(f"""dataset d {{ train = tokens("ids.bin", 2048, 32000), val = none }}
experiment e {{ data = d, model = pretrained("llama"), adapters = {adapters}
  optimizer = adamw, batch = 8, place = {place} }}
""")
            command, times = [args.exp, "check", folder / "llama.exp", "--machine", "h100"], []
            for _ in range(5):
                started = time.perf_counter()
                done = subprocess.run(command, capture_output=True, text=True)
                times.append(time.perf_counter() - started)
            said = [line.strip() for line in done.stderr.splitlines() if "exp::" in line or "help" in line]
            print(f"{min(times) * 1e3:4.0f} ms  adapters = {adapters}, {place}: {' '.join(said) or 'it fits'}")


if __name__ == "__main__":
    run_parts(
        argparse.ArgumentParser(description=__doc__), lora, sentiment, context, sampling, recompute, shards, check
    )
