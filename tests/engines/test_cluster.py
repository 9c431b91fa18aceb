"""Workers are real processes on the loopback interface."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import h5py
import numpy as np
import pytest

from ssl_trainers import UserError, features, predict, train
from ssl_trainers.core.config.runtime import Runtime
from ssl_trainers.core.method.data_spec import DataSpec
from ssl_trainers.core.method.networks import Networks
from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.core.training.feed import Feed
from ssl_trainers.core.training.job import Job
from ssl_trainers.core.training.step import TrainingStep
from ssl_trainers.datasets.loading.images import open_images
from ssl_trainers.engines import roll_call
from ssl_trainers.engines.cluster import Cluster, find_cluster
from ssl_trainers.testing.conformance import require_same_update
from tests.helpers import (
    PATIENCE,
    ROOT,
    assert_same_bits,
    dying,
    finish,
    metrics,
    saved_beyond,
    start,
    state,
    wait_until,
)
from tests.toys import Line, LineConfig


def tf_configs():
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(2)]
        cluster = {"worker": [f"127.0.0.1:{one.getsockname()[1]}" for one in sockets]}
    tasks = ({"type": "worker", "index": index} for index in range(2))
    return [{"TF_CONFIG": json.dumps({"cluster": cluster, "task": task})} for task in tasks]


def slurm_step():
    shared = {
        "SLURM_JOB_ID": str(os.getpid()),  # It decides the ports.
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
    def launch(out, death=""):
        flags = ["--steps", 12, "--checkpoint-every", 4, "--log-every", 1]
        first, second = tf_configs()
        return workers(
            out, [first, second | {"prelude": death}], *flags, method="tests.toys.Rivals"
        )

    whole, broken = tmp_path / "whole", tmp_path / "broken"
    for process in launch(whole):
        finish(process)

    chief, other = launch(broken, dying("die_after_step", 6))
    finish(other, -signal.SIGKILL)
    assert "Start all workers again" in finish(chief, 1)

    for process in launch(broken):
        finish(process)
    assert_same_bits(state(broken), state(whole))
    assert "towers/1/own/dense/kernel" in state(broken)
    assert [line["step"] for line in metrics(broken)] == list(range(1, 13))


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


@pytest.mark.parametrize(("coming", "size"), [(3, 3), (2, 1), (1, 1)])
def test_a_task_works_alone_unless_all_come(coming, size, tmp_path, monkeypatch):
    monkeypatch.setattr(roll_call, "PATIENCE", PATIENCE if coming == 3 else 0.2)
    together = threading.Barrier(coming)

    def task(index):
        with roll_call.roll_call(Cluster(("a:1", "a:2", "a:3"), index), tmp_path / "a.h5") as found:
            together.wait(PATIENCE)
            return found.size

    with ThreadPoolExecutor(coming) as pool:
        assert list(pool.map(task, range(coming))) == [size] * coming
    assert not any(tmp_path.iterdir())


def test_the_chief_comes_first(monkeypatch):
    cluster = {"worker": ["b:1", "c:1"], "chief": ["a:1"]}
    config = {"cluster": cluster, "task": {"type": "worker", "index": 0}}
    monkeypatch.setenv("TF_CONFIG", json.dumps(config))
    assert find_cluster() == Cluster(("a:1", "b:1", "c:1"), 1)
    monkeypatch.setenv("TF_CONFIG", "{'cluster'")
    with pytest.raises(UserError, match="TF_CONFIG"):
        find_cluster()


def task_with(monkeypatch, **changes):
    for name, value in (slurm_step()[1] | changes).items():
        monkeypatch.setenv(name, value)
    return find_cluster()


@pytest.mark.parametrize(
    ("visible", "changes", "gpus"),
    [
        ("4,5", {"SLURM_STEP_NODELIST": "a,b", "SLURM_STEP_TASKS_PER_NODE": "1(x2)"}, None),
        ("4,5", {}, (1,)),
        ("5", {}, (0,)),
        ("0,1,2,3", {}, (2, 3)),
        ("0,1", {"SLURM_GPUS_PER_TASK": "2"}, None),
    ],
)
def test_slurm_tasks_share_out_the_gpus(monkeypatch, visible, changes, gpus):
    assert task_with(monkeypatch, CUDA_VISIBLE_DEVICES=visible, **changes).gpus == gpus


def test_a_task_gets_the_address_of_its_own_node(monkeypatch):
    """These names are only parsed. The rank is that of a cyclic distribution."""
    step = {"STEP_NODELIST": "gpu[9-10],a[1,3]-[08]x", "STEP_TASKS_PER_NODE": "2(x2),1,1"}
    step |= {"STEP_NUM_TASKS": "6", "NODEID": "1", "LOCALID": "0", "PROCID": "1"}
    cluster = task_with(monkeypatch, **{f"SLURM_{name}": value for name, value in step.items()})
    hosts, ports = zip(*(address.split(":") for address in cluster.addresses), strict=True)
    assert hosts == ("gpu9", "gpu9", "gpu10", "gpu10", "a1-08x", "a3-08x")
    assert [int(port) - int(ports[0]) for port in ports] == [0, 1, 0, 1, 0, 0]
    assert cluster.index == 2
    with pytest.raises(UserError, match="describe no job step"):
        task_with(monkeypatch, SLURM_STEP_NODELIST="gpu[1-3]")


def test_steps_on_one_node_use_other_ports(monkeypatch):
    first, second = (task_with(monkeypatch, SLURM_JOB_ID="7", SLURM_STEP_ID=n) for n in "01")
    assert not set(first.addresses) & set(second.addresses)


@pytest.mark.parametrize(
    ("terminal", "task", "size"),
    [(True, "getppid", 1), (True, "getpid", 2), (False, "getppid", 2)],
    ids=["typed in srun --pty bash", "started by srun --pty", "by an srun typed in that shell"],
)
def test_an_interactive_shell_is_one_worker(terminal, task, size):
    program = f"""
import fcntl, os, termios
from ssl_trainers.engines.cluster import find_cluster
if {terminal}:
    fcntl.ioctl(os.openpty()[1], termios.TIOCSCTTY)
os.environ["SLURM_TASK_PID"] = str(os.{task}())
os.write(1, b"%d" % find_cluster().size)
os._exit(0)
"""
    environment = os.environ | slurm_step()[0] | {"SLURM_PTY_PORT": "1"}
    options = {"env": environment, "cwd": ROOT, "start_new_session": True}
    done = subprocess.run([sys.executable, "-c", program], stdout=subprocess.PIPE, **options)
    assert int(done.stdout) == size


@pytest.mark.slow
def test_slurm_tasks_share_embed_and_predict_unless_their_commands_differ(backend, data, tmp_path):
    """The engine of this process is the reference, so another agrees only within rounding."""
    run, val = tmp_path / "run", data / "val"
    train("supervised", data / "train", run, width=0.125, batch_size=8, steps=2)
    counting = """
import atexit
from ssl_trainers.datasets.image_set import ImageSet
read, take = [], ImageSet.take
ImageSet.take = lambda images, rows: read.extend(rows) or take(images, rows)
atexit.register(lambda: print("read", len(read)))
"""

    def images_read(command, outs, *flags):
        patience = PATIENCE if outs[0] == outs[1] else 0
        prelude = f"{counting}import ssl_trainers.engines.roll_call as r; r.PATIENCE = {patience}"
        given = command, run, "--data", val, "--backend", backend, "--devices", "cpu", *flags
        tasks = [
            start(*given, "--out", tmp_path / out, prelude=prelude, **environment)
            for out, environment in zip(outs, slurm_step(), strict=True)
        ]
        return [int(re.search(r"read (\d+)", finish(task))[1]) for task in tasks]

    views = {"flip_augment": True, "aggregator": "mean", "batch_size": 8}
    flags = "--flip-augment", "--aggregator=mean", "--batch-size=8"
    assert images_read("embed", ["shared.h5"] * 2, *flags) == [2 * 13, 2 * 8]
    with h5py.File(tmp_path / "shared.h5") as file:
        tolerance = 0 if backend == "tensorflow" else 1e-5
        np.testing.assert_allclose(file["emb"], features(run, val, **views), 0, tolerance)
    if backend == "tensorflow":
        assert images_read("predict", ["shared.csv"] * 2) == [21, 0]
        assert images_read("predict", ["0.csv", "1.csv"]) == [21, 21]
        expected = predict(run, val, tmp_path / "one.csv").read_text()
        assert [path.read_text() for path in tmp_path.glob("*.csv")] == [expected] * 4


def test_a_batch_script_alone_is_one_worker(monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "8")
    assert find_cluster() == Cluster()
