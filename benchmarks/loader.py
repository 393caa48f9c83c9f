#!/usr/bin/env python3
"""Time JPEG decoding with `resized_crop(224) -> flip` in exp and in a DataLoader, and then ten times the images.

    $EXP_PEER/mkl/bin/python loader.py [--exp target/release/exp] [--images 2000] [--rounds 2]

The images are cut from scikit-learn's two photographs, in sizes around 500 × 375 and at quality 92, as ImageNet's are.
exp also trains a model on one pixel of each image, which the DataLoader is spared. Each side keeps its best; the
DataLoader's is also the best over decoding with Pillow or with torchvision.io, and with or without workers.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import PEER, ROOT, Run, run, run_process

SPEC = """dataset photos {{ train = images("{folder}"), val = none, normalize = (0.5, 0.25), cache = none }}
experiment load {{
  data = photos
  model = max_pool(1, stride = 224) -> flatten -> dense(classes)
  augment = resized_crop(224) -> flip
  place = cpu
}}
"""


def write_images(folder: Path, count: int) -> None:
    from PIL import Image
    from sklearn.datasets import load_sample_images  # type: ignore[import-untyped]

    photos, draw = [Image.fromarray(photo) for photo in load_sample_images().images], random.Random(0)
    for index in range(count):
        width, height = draw.randint(450, 550), draw.randint(330, 420)
        left, top = draw.randint(0, 640 - width), draw.randint(0, 427 - height)
        (folder / str(index % 10)).mkdir(parents=True, exist_ok=True)
        image = photos[index % 2].crop((left, top, left + width, top + height))
        image.save(folder / str(index % 10) / f"{index}.jpg", quality=92)


def train(exp: Path, folder: Path, epochs: int) -> Run:
    """With nothing stored and nothing remembered of the files."""
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch
        Path(scratch, "load.exp").write_text(SPEC.format(folder=folder))
        return run(
            exp, "run", Path(scratch, "load.exp"), "--set", f"epochs={epochs}", "--store", Path(scratch, "store")
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--exp", default=ROOT / "target/release/exp", type=Path)
    parser.add_argument("--images", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--write", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.write:
        return write_images(args.write, args.images)

    with tempfile.TemporaryDirectory() as scratch:
        few, many = Path(scratch, "few"), Path(scratch, "many")
        # Another process writes them, because a child's peak memory starts at its parent's size.
        for folder, count in ((few, args.images), (many, 10 * args.images)):
            subprocess.run([sys.executable, __file__, "--write", folder, "--images", str(count)], check=True)
        ours, theirs, cores = [], [], len(os.sched_getaffinity(0))
        for _ in range(args.rounds):
            ours.append(train(args.exp, few, 3).output[0]["samples_per_s"])
            for decoder, workers in ((decoder, workers) for decoder in ("pillow", "tensor") for workers in (0, cores)):
                rate = run_process(sys.executable, PEER / "torch_loader.py", few, decoder, workers).output
                theirs.append((rate, f"{decoder}, {workers} workers"))
        rate, how = max(theirs)
        print(f"{max(ours):7.0f} images/s: exp\n{rate:7.0f} images/s: DataLoader, {how}")
        print(f"exp is {max(ours) / rate:.2f} times as fast, on {cores} cores")

        def best(folder: Path) -> Run:
            return min((train(args.exp, folder, 1) for _ in range(args.rounds)), key=lambda done: done.seconds)

        small, large = best(few), best(many)
        for count, done in ((args.images, small), (10 * args.images, large)):
            print(f"{count:7} images: {done.seconds:5.1f} s and {done.peak_bytes / 1e6:.1f} MB for one epoch, cold")
        more = (large.peak_bytes - small.peak_bytes) / (9 * args.images)
        print(f"ten times the images take {large.seconds / small.seconds:.1f} times as long, and {more:.0f} bytes each")


if __name__ == "__main__":
    main()
