"""The package `exp_lang`, from a script and in a Jupyter kernel."""

import subprocess
import sys
import time
from pathlib import Path

import exp_lang
import nbformat
import numpy as np
import pandas as pd
import pytest
from jupyter_client.manager import start_new_kernel
from nbclient import NotebookClient
from scipy import stats

OF_ARRAYS = """dataset d { train = npy(x, y), val = 0.3, test = 0.2 }
experiment e { data = d, model = dense(8) -> tanh -> dense(classes), optimizer = sgd(0.3), epochs = 3 }
"""
X = np.random.default_rng(0).normal(size=(300, 3))
ARRAYS = {"x": X, "y": pd.Series(np.where(X[:, 0] > 0, "up", "down"))}


def test_the_command_trains_its_template_with_nothing_else_on_the_path():
    scripts = Path(sys.executable).parent
    for words in (["new", "tables"], ["run", "tables.exp"]):
        subprocess.run(["exp", *words], env={"PATH": str(scripts), "HOME": str(Path.cwd())}, check=True)
    assert exp_lang.results("tables.exp")["val_accuracy"].min() > 0.85


def test_arrays_are_trained_on_once():
    first = exp_lang.run(OF_ARRAYS, data=ARRAYS, grid={"epochs": np.array([1, 5])})
    assert list(first["axes.epochs"]) == [1, 5] and not first["cached"].any()
    assert exp_lang.plan(OF_ARRAYS, data=ARRAYS, set={"epochs": 5}).query("kind == 'train'")["cached"].all()
    assert list(exp_lang.predict(first, np.array([[3.0, 0, 0], [-3.0, 0, 0]]))["label"]) == ["up", "down"]
    assert list(exp_lang.results(history=True)["epoch"]) == [1, 1, 2, 3, 4, 5]
    assert not list(Path().glob(".text-*"))


def test_a_file_takes_a_frame_in_place_of_its_own_and_predictions_keep_the_index():
    Path('a "b".exp').write_text("""let table = "absent.parquet"
dataset d { train = parquet(table, label = "y") }
experiment e { data = d, model = dense(1), optimizer = sgd(0.1) }""")
    frame = pd.DataFrame({0: X[:, 0], "y": 3 * X[:, 0]}, index=np.arange(300)[::-1])
    trials = exp_lang.run('a "b".exp', data={"table": frame})
    found = exp_lang.predict(trials.iloc[0], frame.iloc[10:20])["value"]
    pd.testing.assert_series_equal(found, frame["y"].iloc[10:20], atol=0.05, check_names=False)


def test_diagnostics_are_exceptions_and_warnings():
    with pytest.raises(exp_lang.ExpError, match="did you mean `tanh`") as raised:
        exp_lang.run(OF_ARRAYS.replace("tanh", "tanhh"), data=ARRAYS)
    assert raised.value.codes == ["exp::name::unknown"]
    with pytest.warns(exp_lang.ExpWarning, match="softmax"):
        exp_lang.check(OF_ARRAYS.replace("(classes)", "(classes) -> softmax"), data=ARRAYS)
    with pytest.raises(TypeError, match="epochs"):
        exp_lang.run(OF_ARRAYS, epochs=3)
    with pytest.raises(exp_lang.ExpError, match="--threads"):
        exp_lang.check(OF_ARRAYS, threads=0)


def test_intervals_are_those_of_scipy():
    spec = OF_ARRAYS.replace(
        "epochs = 3", "epochs = 3, grid { seed = range(5) }, vary { slow { optimizer = sgd(0.01) } }"
    )
    trials = exp_lang.run(spec, data=ARRAYS)
    base, slow = (trials[trials["variant"] == name] for name in ("base", "slow"))
    expected = stats.ttest_rel(slow["val_loss"], base["val_loss"]).confidence_interval()
    assert slow["vs_base_95.val_loss"].iloc[0] == pytest.approx(list(expected), abs=1e-9)
    for _, row in trials.iterrows():
        expected = stats.binomtest(round(row["test_accuracy"] * 60), 60).proportion_ci(method="wilson")
        assert row["intervals.test_accuracy"] == pytest.approx(list(expected), abs=1e-6)


def test_the_example_notebook_shows_progress_predictions_and_the_report():
    notebook = nbformat.read(Path(__file__).parents[2] / "examples/notebook.ipynb", as_version=4)
    NotebookClient(notebook, timeout=300).execute()
    shown = str([cell.get("outputs") for cell in notebook.cells])
    for text in ("6 of 6 trials trained", "probabilities.inside", "did you mean `relu`?", "<iframe", "&lt;svg"):
        assert text in shown, text


def test_an_interrupted_cell_leaves_a_checkpoint():
    spec = "dataset d { train = shapes(count = 200, size = 8) }\n"
    spec += "experiment e { data = d, model = flatten -> dense(classes), epochs = 100_000 }"
    manager, client = start_new_kernel()
    try:
        request = client.execute(f"import exp_lang; exp_lang.run({spec!r})")
        while "epoch" not in str(client.get_iopub_msg(timeout=120)["content"].get("data")):
            time.sleep(0.01)
        manager.interrupt_kernel()
        while (reply := client.get_shell_msg(timeout=120))["parent_header"]["msg_id"] != request:
            pass
    finally:
        manager.shutdown_kernel(now=True)
    assert reply["content"]["ename"] == "KeyboardInterrupt"
    job = exp_lang.plan(spec).query("kind == 'train'").iloc[0]
    assert job["epochs_planned"] < job["epochs"]
    assert '"status":"interrupted"' in next(Path(".exp/logs").iterdir()).read_text()


def test_labels_have_their_type_and_texts_keep_their_index():
    words = ["good fun", "bad mess", "good", "bad"] * 20
    frame = pd.DataFrame(
        {"text": [f"{own} n{row}" for row, own in enumerate(words)], "y": ["good" in own for own in words]}
    )
    spec = """dataset d { train = parquet(frame, label = "y", text = "text") }
    experiment e { data = d, model = embedding(4) -> mean_tokens -> dense(classes), optimizer = adam(0.1) }"""
    trials, some = exp_lang.run(spec, data={"frame": frame}), frame.iloc[[3, 0, 1]]
    for inputs in (some, some["text"]):
        pd.testing.assert_series_equal(exp_lang.predict(trials, inputs)["label"], some["y"], check_names=False)
