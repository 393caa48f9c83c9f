"""A real MLflow server on loopback, and the client of Weights & Biases offline."""

import json
import socket
import subprocess
import sys
import time
from pathlib import Path

import exp_lang
import pytest
from mlflow import MlflowClient

SPEC = """dataset d { train = shapes(count = 120, size = 8), val = 0.25, test = 0.25 }
experiment tune {
  data = d, model = flatten -> dense(8) -> act -> dense(classes), optimizer = sgd(lr), epochs = 4, keep = best
  grid { lr = [0.1, 1e30], act = [relu] }
}
"""


@pytest.fixture
def server():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    flags = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1", "--backend-store-uri", "sqlite:///mlflow.db"]
    with subprocess.Popen([sys.executable, "-m", "mlflow", "server", *flags]) as process:
        try:
            while process.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


def runs_of(client, experiment):
    return client.search_runs([client.get_experiment_by_name(experiment).experiment_id])


def test_mlflow_has_each_value_once(server, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    trials = exp_lang.run(SPEC, mlflow=server, tag="first")
    history, client = exp_lang.results(history=True), MlflowClient(server)
    exp_lang.results(mlflow=server)
    exp_lang.run(SPEC, mlflow=server)

    runs = {run.data.tags["exp.trial"]: run for run in runs_of(client, "tune")}
    assert len(runs_of(client, "tune")) == 2
    assert [runs[trial].info.status for trial in trials["trial"]] == ["FINISHED", "FAILED"]
    done = trials.iloc[0]
    run = runs[done["trial"]]
    assert run.data.params == {"lr": "0.1", "act": "relu"} and run.data.tags["exp.tag"] == "first"
    for key in ("val_loss", "test_accuracy"):
        assert [point.value for point in client.get_metric_history(run.info.run_id, key)] == [done[key]]
    curve = [(point.step, point.value) for point in client.get_metric_history(run.info.run_id, "curve/val_loss")]
    own = history[history["trial"] == done["trial"]]
    assert sorted(curve) == list(zip(own["step"], own["val_loss"], strict=True))

    # A trial that has gone on from a rung is one run.
    stopping = SPEC.replace("tune", "halving").replace("keep = best", "stop = asha(1, 2)").replace("1e30", "0.01, 0.3")
    trials = exp_lang.run(stopping, mlflow=server)
    assert sorted(run.data.tags["exp.trial"] for run in runs_of(client, "halving")) == sorted(trials["trial"])


def records(folder):
    """Reads an offline run, which is a log in LevelDB's format: blocks of 32 KiB, with 7 bytes before each fragment."""
    from wandb.proto.wandb_internal_pb2 import Record

    log, at, data = next(folder.glob("*.wandb")).read_bytes(), 7, b""
    while at + 7 <= len(log):
        length, kind = int.from_bytes(log[at + 4 : at + 6], "little"), log[at + 6]
        data, at = data + log[at + 7 : at + 7 + length], at + 7 + length
        at += -at % 32768 if -at % 32768 < 7 else 0
        if kind in (1, 4):
            yield Record.FromString(data)
            data = b""


def items(updates):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in updates}


def test_wandb_has_each_value_once(monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    done = exp_lang.run(SPEC, wandb="lab").iloc[0]
    exp_lang.results(wandb="lab")
    assert len(list(Path("wandb").glob("offline-run-*"))) == 2

    [folder] = Path("wandb").glob(f"offline-run-*-{done['trial']}-*")
    everything = list(records(folder))
    run = next(record.run for record in everything if record.HasField("run"))
    assert (run.project, run.run_group, items(run.config.update)["lr"]) == ("lab", "tune", 0.1)
    curve = [items(record.history.item)["val_loss"] for record in everything if record.HasField("history")]
    assert curve == list(exp_lang.results(history=True).query("lr == 0.1")["val_loss"])
    summary = items(item for record in everything for item in record.summary.update)
    assert (summary["test_accuracy"], summary["status"]) == (done["test_accuracy"], "done")
