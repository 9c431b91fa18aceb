"""--log-to, with the real clients: wandb offline, and MLflow on a store in a folder."""

import json
import shutil
import signal
import struct
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from ssl_trainers import Hook, Interrupted, UserError, compare, resume, train
from ssl_trainers.core.config.runtime import Runtime
from ssl_trainers.core.logs.tracking import senders
from ssl_trainers.core.logs.tracking.sender import Copier
from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.engines.cluster import Cluster
from ssl_trainers.trainers.runs import launch
from ssl_trainers.trainers.runs.planning import plan_training
from tests.helpers import metrics
from tests.toys import Line

SHORT = {"steps": 4, "log_every": 1, "summary_every": 2}


class StopAtTwo(Hook):
    def after_step(self, status):
        if status.step == 2:
            signal.raise_signal(signal.SIGINT)


class Remote:
    """This tracker keeps what it gets."""

    name, destination, is_synchronous = "remote", "here", True

    def __init__(self):
        self.ids, self.steps, self.outcomes, self.fails = [], [], [], False

    def open(self, remote_id, title):
        self.ids.append(remote_id)
        return remote_id, title

    def describe(self, settings, changing):
        self.settings = settings | changing

    def send(self, steps):
        if self.fails:
            raise ConnectionError
        self.steps += [step.number for step in steps]

    def close(self, outcome, results):
        self.outcomes.append(outcome)


@pytest.fixture
def client(tmp_path, monkeypatch):
    """Put this text in the place of wandb."""

    def install(text):
        (tmp_path / "clients").mkdir()
        (tmp_path / "clients" / "wandb.py").write_text(text)
        monkeypatch.syspath_prepend(tmp_path / "clients")

    return install


@pytest.fixture(scope="module")
def logged(data, tmp_path_factory):
    """A run that logged to both trackers, was interrupted, and was resumed for longer."""
    for name in ("wandb", "mlflow"):
        pytest.importorskip(name, reason=f"needs the {name} extra")
    root = tmp_path_factory.mktemp("logged")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)  # MLflow keeps its store in the working folder.
        patch.setattr(senders, "PATIENCE", 600)
        for kind in ("CACHE", "CONFIG", "DATA"):
            patch.setenv(f"WANDB_{kind}_DIR", str(root / kind))
        settings = SHORT | {"log_to": ["wandb", "mlflow"], "pull": 0.5}
        with pytest.raises(Interrupted):
            train(Line, data / "train", "runs/line", hooks=[StopAtTwo()], **settings)
        resume("runs/line", steps=6)
    return root


def wandb_records(file):
    """The file is a log in LevelDB's format, after a header of 7 bytes."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, place, record, block = file.read_bytes(), 7, b"", 32768
    while place + 7 <= len(content):
        _, length, kind = struct.unpack_from("<IHB", content, place)
        record += content[place + 7 : (place := place + 7 + length)]
        place += left if (left := -place % block) < 7 else 0
        if kind in (1, 4):  # a whole record, or its last part
            yield Record.FromString(record)
            record = b""


def values_of(items):
    return {item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in items}


@pytest.mark.slow
def test_wandb_gets_each_step_once_under_one_id(logged):
    run = logged / "runs" / "line"
    files = sorted(run.glob("tracking/wandb/offline-run-*/*.wandb"))
    records = [record for file in files for record in wandb_records(file)]
    by_kind = {
        kind: [getattr(one, kind) for one in records if one.HasField(kind)]
        for kind in ("run", "history", "config", "exit", "stats")
    }
    assert len(files) == 2
    (named,) = {(one.run_id, one.project, one.display_name) for one in by_kind["run"]}
    assert named[1:] == ("ssl-trainers", "runs/line")
    rows = [values_of(one.item) for one in by_kind["history"]]
    assert [one.step.num for one in by_kind["history"]] == [1, 2, 3, 4, 5, 6]
    assert [row["losses/fit"] for row in rows] == [line["losses/fit"] for line in metrics(run)]
    pictures = [row["imgs-train/path"] for row in rows if "imgs-train/path" in row]
    assert len(pictures) == 4
    assert all(list(run.glob(f"tracking/wandb/offline-run-*/files/{one}")) for one in pictures)
    config = {k: v for one in by_kind["config"] for k, v in values_of(one.update).items()}
    assert (config["pull"], config["total_steps"]) == (0.5, 6)
    assert [one.exit_code for one in by_kind["exit"]] == [1, 0]
    assert not by_kind["stats"]


@pytest.mark.slow
def test_mlflow_gets_each_step_once_in_one_run(logged):
    from mlflow import MlflowClient

    store = MlflowClient(f"sqlite:///{logged / 'mlflow.db'}")
    (remote,) = store.search_runs([store.get_experiment_by_name("ssl-trainers").experiment_id])
    assert (remote.info.run_name, remote.info.status) == ("runs/line", "FINISHED")
    assert (remote.data.params["pull"], remote.data.tags["total_steps"]) == ("0.5", "6")
    history = store.get_metric_history(remote.info.run_id, "losses/fit")
    lines = metrics(logged / "runs" / "line")
    assert sorted((one.step, one.value) for one in history) == [
        (line["step"], line["losses/fit"]) for line in lines
    ]
    assert remote.data.metrics["final/step"] == 6
    pictures = logged.glob("mlruns/**/images/imgs-train*.png")
    assert sorted(int(file.name.split("+")[2]) for file in pictures) == [1, 2, 4, 6]


@pytest.mark.parametrize(
    ("text", "patience", "warning"),
    [
        ("raise RuntimeError('no key')", 600, "RuntimeError: no key"),
        ("import os; os._exit(3)", 600, "'resume' sends the rest"),
        ("import time; time.sleep(600)", 0.1, "'resume' sends the rest"),
    ],
    ids=["raises", "crashes", "hangs"],
)
def test_a_broken_client_stops_nothing(
    text, patience, warning, client, data, tmp_path, monkeypatch, messages
):
    client(text)
    monkeypatch.setattr(senders, "PATIENCE", patience)
    assert train(Line, data / "train", tmp_path / "run", log_to="wandb", **SHORT)["step"] == 4
    assert warning in messages.text
    assert warning in (tmp_path / "run" / "train.log").read_text()


def test_steps_are_sent_once_across_an_outage_a_kill_and_a_resume(pretrained, tmp_path):
    run, remote = RunFolder(tmp_path), Remote()
    run.write(RunFolder(pretrained).read())

    def log_up_to(last):
        run.write_metrics({"step": step, "loss": 1.0} for step in range(1, last + 1))

    first = Copier(run, remote, print)
    log_up_to(3)
    first.copy(None)
    assert remote.steps == [1, 2]  # The newest may yet get pictures.
    log_up_to(6)
    remote.fails = True
    with pytest.raises(ConnectionError):
        first.copy(None)
    remote.fails = False
    first.copy("")  # Training was killed, and resumes from an earlier checkpoint.
    second = Copier(run, remote, print)
    log_up_to(4)
    second.copy(None)
    log_up_to(7)
    second.copy("finished")
    Copier(run, remote, print).copy("finished")
    assert remote.steps == [1, 2, 3, 4, 5, 6, 7]
    assert (len(set(remote.ids)), remote.outcomes) == (1, ["", "finished"])

    other = Remote()
    other.destination = "elsewhere"
    Copier(run, other, print).copy("finished")
    assert other.steps == remote.steps
    assert other.settings["width"] == 0.25


def test_who_logs_and_when(client, data, pretrained, tmp_path, monkeypatch):
    client("")
    started = []
    monkeypatch.setattr(
        senders._Sender, "__init__", lambda _, name, run: started.append(Path(run).name)
    )
    for name in ("tell", "wait"):
        monkeypatch.setattr(senders._Sender, name, lambda *_: None)

    def start(out, config=None, cluster=None, **settings):
        places = {"method": Line, "data": data / "train", "out": tmp_path / out}
        plan = plan_training(config, **places, **settings)
        with launch.writing(replace(plan, cluster=cluster or Cluster())):
            pass

    start("debug", log_to="wandb", debug=True)
    (config := tmp_path / "debug.yaml").write_text("debug: {disable_integrations: false}")
    start("asked", config, log_to="wandb", debug=True)
    start("worker", cluster=Cluster(("a:1", "b:1"), 1), log_to="wandb")
    assert started == ["asked"]

    late = shutil.copytree(pretrained, tmp_path / "late")
    train("rotation", data / "train", late, steps=4, width=0.25, batch_size=8, log_to="wandb")
    resume(late)
    resume(late, log_to="none")
    assert started == ["asked", "late", "late"]


def test_a_missing_extra_or_a_wrong_name_is_refused_before_training(data, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(UserError, match=r"pip install '\.\[mlflow\]'"):
        train(Line, data / "train", tmp_path / "out", log_to="mlflow")
    with pytest.raises(UserError, match=r"^--log-to mlflow needs"):
        compare(data / "train", tmp_path / "out", log_to="mlflow")
    with pytest.raises(UserError, match="wandb, mlflow or none, not 'neptune'"):
        train(Line, data / "train", tmp_path / "out", log_to="neptune")
    assert not (tmp_path / "out").exists()
    assert Runtime.parse({"log_to": "wandb,mlflow"}).log_to == ("wandb", "mlflow")
