#!/usr/bin/env python3
"""Export each layer, tensor operation and standard model as ONNX, and compare onnxruntime with `exp predict`.

    $EXP_PEER/mkl/readers/bin/python exports.py [--exp target/release/exp]

The layers are those of tests/fixtures/pytorch.safetensors. An error is relative to the largest output, or to 1.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime  # type: ignore[import-untyped]
from harness import Finding, Project, agreement, examine, log_softmax, probabilities
from PIL import Image
from safetensors import safe_open

ALLOWED = 1e-4
FIXTURES = Path(__file__).parent.parent / "fixtures"
LETTERS = "abcdefg"
MODELS = {
    "mlp": [1, 28, 28],
    "lenet5": [1, 28, 28],
    "cifarnet": [3, 32, 32],
    "alexnet": [3, 64, 64],
    "vgg(11, norm = true, hidden = 256)": [3, 32, 32],
    "resnet(20)": [3, 32, 32],
    "resnet(18)": [3, 64, 64],
    "resnet(50)": [3, 64, 64],
    "mobilenet(0.5)": [3, 64, 64],
    "vit(8, 96, 3, 4)": [3, 32, 32],
}
USES = "use std.models.{mlp, lenet5, cifarnet, alexnet, vgg, resnet, mobilenet, vit, gpt}\n"
CODE_USES = """use std.layers.{cross_attention, elu, hardswish, layer_scale, mish, pixel_shuffle, prelu, rotary, swiglu}
use std.losses.{dice_loss, focal, kl_divergence}
"""
random = np.random.default_rng(0)


def exported(project: Project, data: str, model: str, steps: int = 3) -> tuple[Any, Any]:
    """Trains it, and returns its result and a session."""
    fields = f"data = d, model = {model}, batch = 8, steps = {steps}, optimizer = sgd(0.001)"
    uses = 'use "code.exp".code\n' if model.startswith("code") else USES
    result = project.run(f"{uses}dataset d {{ {data} }}\nexperiment e {{ {fields} }}")[0]
    project.call("export", "e", "--to", "e.onnx")
    onnx.checker.check_model(project.folder / "e.onnx", full_check=True)
    return result, onnxruntime.InferenceSession(project.folder / "e.onnx")


def described(session: Any, key: str) -> Any:
    return json.loads(session.get_modelmeta().custom_metadata_map[key])


def on_numbers(project: Project, model: str, source: str, steps: int, x: Any) -> tuple[Any, Any]:
    """Our outputs and onnxruntime's. It is a regression, whose outputs `exp predict` gives as they are."""
    _, session = exported(project, f"train = {source}, task = regress", model, steps)
    np.save(project.folder / "x.npy", x)
    ours = np.array([answer["value"] for answer in project.call("predict", "e", "x.npy")])
    return ours, np.concatenate([session.run(None, {"input": part})[0] for part in (x[:1], x[1:])])


def on_text(project: Project, model: str) -> Finding:
    """Its logits show in the loss of each of several windows."""
    (project.folder / "t.txt").write_text("".join(random.choice(list(LETTERS), 400)))
    _, session = exported(project, 'train = text("t.txt", 6)', model)
    vocabulary, ours, theirs = described(session, "vocabulary"), [], []
    (project.folder / "w.exp").write_text('dataset w { train = text("w.txt", 6) }')
    for ids in random.integers(len(LETTERS), size=(6, 7)):
        (project.folder / "w.txt").write_text("".join(vocabulary[id] for id in ids))
        ours.append(project.call("eval", "e", "w.exp", "w")[0]["metrics"]["all_loss"])
        chances = log_softmax(session.run(["logits"], {"input": ids[None, :-1]})[0][0])
        theirs.append(-chances[np.arange(6), ids[1:]].mean())
    return agreement(model, ours, theirs, ALLOWED)


def layers(project: Project) -> Iterator[Finding]:
    with safe_open(FIXTURES / "pytorch.safetensors", "np") as file:
        cases = json.loads(file.metadata()["cases"])["layer"]
    for case in cases:
        text = case["text"]
        if text.startswith("embedding"):
            yield on_text(project, text if "classes" in text else f"{text} -> dense(classes)")
        else:
            model = f"({text}) -> flatten -> dense(classes)"
            source = f"noise({case['shape']}, classes = 10, count = 24)"
            x = random.random((5, *case["shape"]), dtype=np.float32)
            yield agreement(text, *on_numbers(project, model, source, 3, x), ALLOWED)


def tensor_code(project: Project) -> Iterator[Finding]:
    """What reads the whole batch cannot be exported."""
    with safe_open(FIXTURES / "pytorch.safetensors", "np") as file:
        cases = json.loads(file.metadata()["cases"])["code"]
    for case in cases:
        text = case["text"]
        if "whole_batch" not in text and "info_nce" not in text:
            (project.folder / "code.exp").write_text(f"{CODE_USES}layer code(x) {{\n{text}\n}}")
            source = f"noise({case['shape']}, classes = 10, count = 24)"
            x = random.random((5, *case["shape"]), dtype=np.float32)
            yield agreement(text, *on_numbers(project, "code -> flatten -> dense(classes)", source, 1, x), ALLOWED)


def models(project: Project) -> Iterator[Finding]:
    """An input fades in a deep untrained model. So it is large, and MobileNet's batch-norms get time to settle.

    A model that was trained on pixels would refuse such an input, so these are trained on floats up to 3.
    """
    for model, shape in MODELS.items():
        steps, scale = (120, 1) if model.startswith("mobilenet") else (3, 100)
        np.save(project.folder / "inputs.npy", 3 * random.random((24, *shape), dtype=np.float32))
        np.save(project.folder / "targets.npy", 9 * random.random((24, 10), dtype=np.float32))
        x = 3 * scale * random.random((5, *shape), dtype=np.float32)
        ours, theirs = on_numbers(project, model, 'npy("inputs.npy", "targets.npy"), val = none', steps, x)
        yield agreement(model, ours, theirs, ALLOWED)
        yield f"{model}: the outputs depend on the input", not agreement("", ours[1:], ours[:-1], 10 * ALLOWED)[1]
    yield on_text(project, "gpt(32, 2, 4)")


def photographs(project: Project) -> Iterator[Finding]:
    names = ["<script>", "=1+1", "plain"]
    for split, count in [("seen", 60), ("unseen", 30)]:
        for index in range(count):
            pixels = random.integers(200, size=(12, 12, 3), dtype=np.uint8)
            pixels[..., index % 3] += 12
            (project.folder / split / names[index % 3]).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(project.folder / split / names[index % 3] / f"{index}.png")
    model = "conv(4, 3) -> relu -> global_avg_pool -> dense(classes)"
    result, session = exported(project, 'train = images("seen"), test = images("unseen")', model, 80)
    answers = project.call("predict", "e", "unseen")
    files = [project.folder / answer["input"] for answer in answers]
    x = np.stack([np.asarray(Image.open(file), dtype=np.float32).transpose(2, 0, 1) / 255 for file in files])
    logits = session.run(["logits"], {"input": x})[0]
    yield "the class names", described(session, "classes") == names
    yield agreement("image files", np.log(probabilities(answers, names)), log_softmax(logits), ALLOWED)
    right = [answer["label"] == file.parent.name for answer, file in zip(answers, files)]
    yield agreement("the stored test accuracy", np.mean(right), result["metrics"]["test_accuracy"], 1e-12)


def table(project: Project) -> Iterator[Finding]:
    rows = [f"{1e6 + 1.5 * row},{'ab'[row % 2]},{row % 3},{1000 + 7.5 * row}" for row in range(40)]
    (project.folder / "t.csv").write_text("\n".join(["size,side,kind,price", *rows]))
    data = 'train = csv("t.csv", targets(kind = "kind", price = "price"))'
    _, session = exported(project, data, "dense(8) -> tanh -> heads(kind = dense(classes), price = dense(classes))")
    (project.folder / "new.csv").write_text("side,size\nb,1000007\na,\n")
    answers = [answer["heads"] for answer in project.call("predict", "e", "new.csv")]
    cells = {"size": [[1e6 + 7], [np.nan]], "side": [[0.0, 1.0], [1.0, 0.0]]}
    x = np.hstack([cells[column["name"]] for column in described(session, "columns")], dtype=np.float64)
    kind, price = session.run(["kind", "price"], {"input": x})
    yield agreement("a table's numbers", [answer["price"]["value"] for answer in answers], price[:, 0], ALLOWED)
    chances = probabilities([answer["kind"] for answer in answers], ["0", "1", "2"])
    yield agreement("a table's classes", np.log(chances), log_softmax(kind), ALLOWED)


def timestamps(project: Project) -> Iterator[Finding]:
    """Seconds since 1970 differ by less than a 32-bit float can tell, and an empty cell is marked in the graph."""
    seconds = 1.7e9 + 100 * random.random(80).round(3)
    doses = np.where(np.arange(80) % 3 == 0, np.nan, random.random(80).round(3))
    cells = np.stack([doses, seconds], axis=1)
    rows = [f"{dose},{second},{second - 1.7e9}".replace("nan", "") for dose, second in cells]
    (project.folder / "t.csv").write_text("\n".join(["dose,stamp,y", *rows]))
    _, session = exported(project, 'train = csv("t.csv", "y")', "dense(8) -> tanh -> dense(classes)")
    ours = [answer["value"] for answer in project.call("predict", "e", "t.csv")]
    yield agreement("timestamps and empty cells", ours, session.run(None, {"input": cells})[0][:, 0], ALLOWED)


if __name__ == "__main__":
    sys.exit(examine(__doc__, [layers, tensor_code, models, photographs, table, timestamps]))
