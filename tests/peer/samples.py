#!/usr/bin/env python3
"""Train on each kind of sample, and hold the metrics against scikit-learn and seqeval, and log_mel against librosa.

Each metric is computed again from what `exp predict` gives, and each exported model runs in onnxruntime.
"""

import json
import sys
from collections.abc import Iterator
from typing import Any

import librosa
import numpy as np
import onnxruntime  # type: ignore[import-untyped]
import pandas as pd  # type: ignore[import-untyped]
import seqeval.metrics  # type: ignore[import-untyped]
import soundfile  # type: ignore[import-untyped]
import torch
from harness import Finding, Project, agreement, examine, log_softmax, probabilities
from PIL import Image
from sklearn import metrics  # type: ignore[import-untyped]
from torch.nn import functional as F

RANDOM = np.random.default_rng(0)
MLP = "dense(8) -> relu -> dense(classes)"


def trained(project: Project, data: str, model: str, more: str = "") -> Any:
    spec = f"dataset d {{ {data} }}\nexperiment e {{ data = d, model = {model}, optimizer = adam(0.01), batch = 16\n"
    return project.run(spec + more + "\n}")[0]


def session(project: Project) -> Any:
    project.call("export", "e", "--to", "e.onnx")
    return onnxruntime.InferenceSession(project.folder / "e.onnx")


def scores(what: str, result: Any, expected: dict[str, float]) -> Iterator[Finding]:
    for name, value in expected.items():
        yield agreement(f"{name} of {what}", result["metrics"][f"test_{name}"], value, 1e-5)


def table(project: Project, labels: Any, x: Any) -> Any:
    """Writes train.csv and test.csv, and returns the labels of each."""
    frame = pd.DataFrame(x, columns=["a", "b", "c"]).assign(y=labels)
    frame[:300].to_csv(project.folder / "train.csv", index=False)
    frame[300:].to_csv(project.folder / "test.csv", index=False)
    return labels[:300], labels[300:]


def classes(project: Project) -> Iterator[Finding]:
    for count in (2, 3):
        x = RANDOM.normal(size=(500, 3))
        train, y = table(project, (x + RANDOM.normal(size=x.shape) + [1, 0, -0.5])[:, :count].argmax(1), x)
        asked = "metrics = [precision_score, recall, average_precision, balanced_accuracy]"
        data = 'train = csv("train.csv", "y"), test = csv("test.csv", "y")'
        result = trained(project, data, MLP, asked + ", loss = cross_entropy(weights = balanced)")
        p = probabilities(project.call("predict", "e", "test.csv"), map(str, range(count)))
        average, guess = "binary" if count == 2 else "macro", p.argmax(1)
        weights = torch.tensor(len(train) / (count * np.bincount(train)))
        expected = {
            "precision_score": metrics.precision_score(y, guess, average=average),
            "recall": metrics.recall_score(y, guess, average=average),
            "average_precision": metrics.average_precision_score(y, p[:, 1] if count == 2 else p),
            "balanced_accuracy": metrics.balanced_accuracy_score(y, guess),
            "loss": F.nll_loss(torch.tensor(np.log(p)), torch.tensor(y), weights).item(),
        }
        yield from scores(f"{count} classes", result, expected)
        guessed = result["baselines"][0]["metrics"]["test_accuracy"]
        yield agreement("the commonest class", guessed, np.mean(y == np.bincount(train).argmax()), 1e-9)


def several_labels(project: Project) -> Iterator[Finding]:
    x = RANDOM.normal(size=(500, 3))
    has, names = x + RANDOM.normal(size=x.shape) > [-0.5, 0.3, 1], np.array(["drama", "film noir", "war"])
    has[:, 0] |= ~has.any(1)
    table(project, ["|".join(names[row]) for row in has], x)
    data = ", ".join(f'{split} = csv("{split}.csv", tags("y", separator = "|"))' for split in ("train", "test"))
    asked = "metrics = [f1, auc, average_precision, recall], loss = bce(pos_weight = 2)"
    result, y = trained(project, data, MLP, asked), has[300:]
    p = probabilities(project.call("predict", "e", "test.csv"), names)
    loss = F.binary_cross_entropy_with_logits(
        torch.tensor(p).logit(), torch.tensor(y * 1.0), pos_weight=torch.tensor(2)
    )
    expected = {
        "accuracy": metrics.accuracy_score(y, p > 0.5),
        "f1": metrics.f1_score(y, p > 0.5, average="macro"),
        "recall": metrics.recall_score(y, p > 0.5, average="macro"),
        "auc": metrics.roc_auc_score(y, p),
        "average_precision": metrics.average_precision_score(y, p),
        "loss": loss.item(),
    }
    yield from scores("several labels", result, expected)


def save(project: Project, folder: str, images: Any) -> None:
    (project.folder / folder).mkdir(parents=True)
    for number, image in enumerate(images):
        Image.fromarray(image.astype("u1")).save(project.folder / folder / f"{number:02}.png")


def predicted_images(project: Project) -> Any:
    answers = project.call("predict", "e", "test/in", "--to", "predicted")
    return np.array([np.asarray(Image.open(project.folder / answer["file"])) for answer in answers])


def masks(project: Project) -> Iterator[Finding]:
    y = RANDOM.integers(0, 3, (60, 3, 4)).repeat(4, 1).repeat(4, 2)
    x = (np.eye(3)[y] * 60 + RANDOM.normal(100, 40, (*y.shape, 3))).clip(0, 255).astype("u1")
    y[RANDOM.random(y.shape) < 0.1] = 255
    for split, part in [("train", slice(40)), ("test", slice(40, None))]:
        save(project, f"{split}/in", x[part])
        save(project, f"{split}/out", y[part])
    data = [
        f'{split} = images("{split}/in", labels = masks("{split}/out", ignore = 255))' for split in ("train", "test")
    ]
    result = trained(
        project, ", ".join(data), "conv(4, 3, pad = 1) -> relu -> conv(classes, 1)", "metrics = [iou, dice]"
    )
    guess, y = predicted_images(project), y[40:]
    model = session(project)
    logits = model.run(None, {model.get_inputs()[0].name: x[40:].transpose(0, 3, 1, 2).astype("f4") / 255})[0]
    yield agreement("masks in onnxruntime", np.mean(logits.argmax(1) == guess), 1.0, 1e-3)
    true, guess = y[y != 255], guess[y != 255]
    expected = {
        "accuracy": metrics.accuracy_score(true, guess),
        "iou": metrics.jaccard_score(true, guess, average="macro"),
        "dice": metrics.f1_score(true, guess, average="macro"),
        "loss": F.cross_entropy(torch.tensor(logits), torch.tensor(y), ignore_index=255).item(),
    }
    yield from scores("masks", result, expected)

    spec = (project.folder / "spec.exp").read_text().replace("metrics =", "loss = dice_loss, metrics =")
    result = project.run("use std.losses.dice_loss\n" + spec)[0]
    model = session(project)
    logits = model.run(None, {model.get_inputs()[0].name: x[40:].transpose(0, 3, 1, 2).astype("f4") / 255})[0]
    given, wanted = np.exp(log_softmax(logits.transpose(0, 2, 3, 1))) * (y != 255)[..., None], y[..., None] == range(3)
    dice = (2 * (given * wanted).sum((1, 2)) + 1) / ((given + wanted).sum((1, 2)) + 1)
    yield from scores("masks under dice_loss", result, {"loss": 1 - dice.mean()})


def enlarged(project: Project) -> Iterator[Finding]:
    y = RANDOM.integers(60, 200, (60, 4, 4, 3)).repeat(4, 1).repeat(4, 2)
    x = (y[:, ::2, ::2] + RANDOM.normal(0, 15, (60, 8, 8, 3))).clip(0, 255)
    for split, part in [("train", slice(40)), ("test", slice(40, None))]:
        save(project, f"{split}/in", x[part])
        save(project, f"{split}/out", y[part])
    data = [f'{split} = images("{split}/in", labels = images("{split}/out"))' for split in ("train", "test")]
    result = trained(project, ", ".join(data), "upsample(2) -> conv(3, 3, pad = 1)", "epochs = 30")
    squared = np.mean(((predicted_images(project) - y[40:]) / 255) ** 2)
    # The files are rounded to 256 levels.
    yield agreement("psnr of enlarged images", result["metrics"]["test_psnr"], -10 * np.log10(squared), 1e-3)


def tags(project: Project) -> Iterator[Finding]:
    names = np.array(["O", "O", "O", "B-LOC", "I-LOC", "B-PER", "I-PER"])
    words = [RANDOM.integers(0, 21, RANDOM.integers(1, 9)) for _ in range(400)]
    y = [list(names[np.where(RANDOM.random(len(own)) < 0.8, own % 7, own % 4)]) for own in words]
    for split, part in [("train", slice(300)), ("test", slice(300, None))]:
        lines = ["".join(f"w{word} {tag}\n" for word, tag in zip(*pair)) for pair in zip(words[part], y[part])]
        (project.folder / f"{split}.conll").write_text("\n".join(lines))
    model = "embedding(8) -> conv1d(8, 3, pad = 1) -> relu -> dense(classes)"
    data = 'train = conll("train.conll"), test = conll("test.conll")'
    result = trained(project, data, model, "metrics = [f1, precision_score, recall]")
    guess = [answer["tags"] for answer in project.call("predict", "e", "test.conll")]
    functions = {"accuracy": "accuracy", "f1": "f1", "precision_score": "precision", "recall": "recall"}
    expected = {ours: getattr(seqeval.metrics, f"{name}_score")(y[300:], guess) for ours, name in functions.items()}
    yield from scores("entities", result, expected)


def forecasts(project: Project) -> Iterator[Finding]:
    y = np.sin(np.arange(400) / 4) * 5 + RANDOM.normal(20, 0.5, 400)
    frame = pd.DataFrame({"time": pd.date_range("2024-01-01", periods=400, freq="h"), "x": np.roll(y, 3) / 2, "y": y})
    frame.sample(frac=1, random_state=0).to_csv(project.folder / "series.csv", index=False)
    data = 'train = csv("series.csv", "y"), time = "time", window = (10, 3), test = 0.25'
    result = trained(project, data, "flatten -> dense(classes)", "metrics = [rmse, mae, r2]")
    starts = range(300, 398)
    model = session(project)
    windows = np.array([frame[["x", "y"]][start - 10 : start] for start in starts], "f4")
    guess = model.run(None, {model.get_inputs()[0].name: windows})[0]
    true = np.array([y[start : start + 3] for start in starts])
    expected = {
        "rmse": metrics.root_mean_squared_error(true, guess),
        "mae": metrics.mean_absolute_error(true, guess),
        "r2": metrics.r2_score(true, guess),
    }
    yield from scores("a forecast in onnxruntime", result, expected)
    last = metrics.root_mean_squared_error(true, np.array([[y[start - 1]] * 3 for start in starts]))
    yield agreement("the last value", result["baselines"][1]["metrics"]["test_rmse"], last, 1e-9)
    frame[:397].to_csv(project.folder / "latest.csv", index=False)
    yield agreement("the next rows", project.call("predict", "e", "latest.csv")[-1]["value"], guess[-1], 1e-5)


def sounds(project: Project) -> Iterator[Finding]:
    rate, time = 16000, np.arange(4000) / 16000
    for number in range(24):
        (folder := project.folder / "sounds" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        wave = 0.3 * np.sin(2 * np.pi * (500 + 90 * (number % 2)) * time) + RANDOM.normal(0, 0.1, 4000) * time * 4
        soundfile.write(folder / f"{number:02}.wav", wave, rate)
    data = 'train = audio("sounds", seconds = 0.25), transform = log_mel(20), task = classify'
    trained(project, data, "flatten -> dense(classes)", "epochs = 0")

    def log_mel(file: str) -> Any:
        wave = soundfile.read(project.folder / file)[0]
        lengths: dict[str, Any] = {"n_fft": 512, "win_length": 400, "hop_length": 160, "pad_mode": "reflect"}
        power = librosa.feature.melspectrogram(y=wave, sr=rate, n_mels=20, htk=True, norm=None, **lengths)
        return np.log(power + 1e-6).T

    answers, model = project.call("predict", "e", "sounds"), session(project)
    x = np.array([log_mel(answer["input"]) for answer in answers], "f4")
    theirs = log_softmax(model.run(None, {model.get_inputs()[0].name: x})[0])
    yield agreement("librosa's spectrogram in onnxruntime", np.log(probabilities(answers, "ab")), theirs, 1e-4)


def named_inputs(project: Project) -> Iterator[Finding]:
    users, ages = RANDOM.integers(0, 9, 200), RANDOM.normal(40, 10, 200)
    frame = pd.DataFrame({"user": [f"u{user}" for user in users], "age": ages, "y": users % 3 + ages / 20})
    frame.to_csv(project.folder / "train.csv", index=False)
    frame[:9].assign(user=["nobody", *frame["user"][1:9]]).to_csv(project.folder / "new.csv", index=False)
    project.run("""
        dataset d { train = csv("train.csv", "y"), features = inputs(user = ids("user"), facts = columns(["age"])) }
        layer net(x) { concat(embedding(x.user, 4), x.facts) -> dense(classes) }
        experiment e { data = d, model = net }""")
    model, new = session(project), pd.read_csv(project.folder / "new.csv")
    known = json.loads(model.get_modelmeta().custom_metadata_map["columns"])[0]["values"]
    ids = np.array([known.index(user) + 1 if user in known else 0 for user in new["user"]])
    theirs = model.run(None, {"user": ids, "facts": new[["age"]].to_numpy("f4")})[0]
    ours = [[answer["value"]] for answer in project.call("predict", "e", "new.csv")]
    yield agreement("named inputs in onnxruntime", ours, theirs, 1e-5)


if __name__ == "__main__":
    parts = [classes, several_labels, masks, enlarged, tags, forecasts, sounds, named_inputs]
    sys.exit(examine(__doc__, parts))
