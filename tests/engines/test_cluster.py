"""Workers are real processes on the loopback interface."""

import json
import signal
import socket
from contextlib import ExitStack

import numpy as np
import pytest

from ssl_trainers import UserError, train
from ssl_trainers.core.config.runtime import Runtime
from ssl_trainers.core.method.data_spec import DataSpec
from ssl_trainers.core.method.networks import Networks
from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.core.training.feed import Feed
from ssl_trainers.core.training.job import Job
from ssl_trainers.core.training.step import TrainingStep
from ssl_trainers.datasets.loading.images import open_images
from ssl_trainers.engines.cluster import Cluster, find_cluster
from ssl_trainers.testing.conformance import require_same_update
from tests.helpers import assert_same_bits, finish, metrics, saved_beyond, start, state, wait_until
from tests.toys import Line, LineConfig


def tf_configs():
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(2)]
        cluster = {"worker": [f"127.0.0.1:{one.getsockname()[1]}" for one in sockets]}
    tasks = ({"type": "worker", "index": index} for index in range(2))
    return [{"TF_CONFIG": json.dumps({"cluster": cluster, "task": task})} for task in tasks]


def slurm_step():
    shared = {
        "SLURM_JOB_ID": "77",
        "SLURM_NTASKS": "2",
        "SLURM_STEP_NUM_TASKS": "2",
        "SLURM_STEP_NUM_NODES": "1",
        "SLURM_STEP_NODELIST": "127.0.0.1",
        "SLURM_STEP_TASKS_PER_NODE": "2",
    }
    return [shared | {"SLURM_PROCID": str(rank), "SLURM_LOCALID": str(rank)} for rank in range(2)]


@pytest.fixture(params=["tensorflow", pytest.param("jax", marks=pytest.mark.slow)])
def backend(request):
    pytest.importorskip(request.param, reason="this engine is not installed")
    return request.param


@pytest.fixture
def workers(backend, data):
    started = []

    def launch(out, environments, *flags, method="supervised"):
        command = ["train", method, "--data", data / "train", "--out", out, "--backend", backend]
        command += ["--width", 0.125, "--batch-size", 8, "--devices", "cpu", *flags]
        started.extend(start(*command, **environment) for environment in environments)
        return started[-2:]

    yield launch
    for process in started:
        process.kill()
        process.communicate()


def test_slurm_workers_give_the_update_of_one_and_stop_together(workers, data, tmp_path):
    one, two = tmp_path / "one", tmp_path / "two"
    flags = ["--steps", 10**6, "--schedule", "constant", "--warmup", 0]
    chief, other = workers(two, slurm_step(), *flags)
    wait_until(saved_beyond(two, 1), chief)
    other.send_signal(signal.SIGTERM)
    outputs = [finish(process, 128 + signal.SIGTERM) for process in (chief, other)]
    assert "2 towers on 2 workers" in outputs[0]
    assert f"Saved step {RunFolder(two).checkpoint().step:,}." in outputs[0]
    assert "Saved step" not in outputs[1]
    assert len(list((two / "tensorboard").iterdir())) == 1

    train("supervised", data / "train", one, width=0.125, batch_size=8, steps=1, warmup=0)
    require_same_update(RunFolder(one), RunFolder(two), step=1)


@pytest.mark.slow
def test_losing_a_worker_loses_nothing(workers, tmp_path):
    def launch(out):
        flags = ["--steps", 240, "--checkpoint-every", 20, "--log-every", 1]
        return workers(out, tf_configs(), *flags, method="tests.toys.Rivals")

    whole, broken = tmp_path / "whole", tmp_path / "broken"
    for process in launch(whole):
        finish(process)

    chief, other = launch(broken)
    wait_until(saved_beyond(broken, 40), chief)
    other.kill()
    assert "Start all workers again" in finish(chief, 1)

    for process in launch(broken):
        finish(process)
    assert_same_bits(state(broken), state(whole))
    assert "towers/1/own/dense/kernel" in state(broken)
    assert [line["step"] for line in metrics(broken)] == list(range(1, 241))


def test_a_worker_reads_only_its_share(data, engine, monkeypatch):
    images = open_images(data / "train", cache_gb=0)
    step = TrainingStep(Networks(Line(LineConfig(), images.info())), images.white)
    sampler = DataSpec(step.networks.trainer.config).sampler(images)
    job = Job(None, None, images, sampler, engine, Runtime(), "float32")
    whole = Feed(job, step).inputs(range(3, 4), 9)
    decoded = []
    decode = images.pixels._decode
    monkeypatch.setattr(images.pixels, "_decode", lambda row: decoded.append(row) or decode(row))
    monkeypatch.setattr(engine, "towers", 2)
    monkeypatch.setattr(engine, "first_tower", 1)
    share = Feed(job, step).inputs(range(3, 4), 9)
    assert len(decoded) == 4
    np.testing.assert_array_equal(share["images"], whole["images"][:, :, :, :, 4:])
    np.testing.assert_array_equal(share["keys"], whole["keys"][..., 4:])


def test_the_chief_comes_first(monkeypatch):
    cluster = {"worker": ["b:1", "c:1"], "chief": ["a:1"]}
    config = {"cluster": cluster, "task": {"type": "worker", "index": 0}}
    monkeypatch.setenv("TF_CONFIG", json.dumps(config))
    assert find_cluster() == Cluster(3, 1, "a:1")
    monkeypatch.setenv("TF_CONFIG", "{'cluster'")
    with pytest.raises(UserError, match="TF_CONFIG"):
        find_cluster()


@pytest.mark.parametrize(
    ("nodes", "visible", "gpus"), [("2", "4,5", (0, 1)), ("1", "4,5", (1,)), ("1", "5", (0,))]
)
def test_slurm_tasks_share_out_the_gpus(monkeypatch, nodes, visible, gpus):
    environment = slurm_step()[1] | {"SLURM_STEP_NUM_NODES": nodes, "CUDA_VISIBLE_DEVICES": visible}
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert find_cluster() == Cluster(2, 1, gpus=gpus)


def test_a_batch_script_alone_is_one_worker(monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "8")
    assert find_cluster() == Cluster()
