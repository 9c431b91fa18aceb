import json
import os
import shutil
import subprocess
import sys
from functools import reduce

import h5py
import numpy as np
import pytest
from keras import ops

from ssl_trainers import UserError, embed, resume, train
from ssl_trainers.core.config.runtime import Compute, Runtime
from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.engines import base
from ssl_trainers.engines.sharing import dealt_out
from ssl_trainers.engines.startup import prepare
from ssl_trainers.engines.tensorflow import TensorFlowEngine
from ssl_trainers.testing.conformance import require_same_update
from tests.accelerator import posing_as_a_gpu
from tests.helpers import ROOT, finish, metrics, start, state
from tests.toys import Rivals

WITHOUT_TENSORFLOW = "sys.modules['tensorflow'] = None"
TINY = {"width": 0.25, "batch_size": 8, "steps": 4, "checkpoint_every": 2}
TINY_FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in TINY.items()]


def on_jax(*arguments):
    pytest.importorskip("jax", reason="needs the jax extra")
    return finish(start(*arguments, "--backend", "jax", prelude=WITHOUT_TENSORFLOW))


def test_a_run_moves_to_jax_and_other_towers_and_back(pretrained, tmp_path):
    run = shutil.copytree(pretrained, tmp_path / "run")
    RunFolder(run).checkpoints.file(4).unlink()
    output = on_jax("resume", run, "--towers", 2, "--steps-per-call", 4, "--data-on-device")
    assert "jax, 2 towers" in output
    require_same_update(RunFolder(pretrained), RunFolder(run), step=4)
    assert resume(run, steps=5, towers=1)["step"] == 5
    assert [change["backend"]["to"] for change in RunFolder(run).read().history] == [
        "jax",
        "tensorflow",
    ]


@pytest.mark.slow
def test_jax_embeds_and_transfers_a_tensorflow_run(pretrained, data, tmp_path):
    on_jax("embed", pretrained, "--data", data / "val", "--out", tmp_path / "jax.h5")
    embed(pretrained, data / "val", tmp_path / "tensorflow.h5")
    with h5py.File(tmp_path / "jax.h5") as ours, h5py.File(tmp_path / "tensorflow.h5") as theirs:
        np.testing.assert_allclose(ours["emb"][:], theirs["emb"][:], atol=1e-5)
    sets = ["--data", data / "train", "--val-data", data / "val"]
    on_jax("transfer", pretrained, *sets, "--out", tmp_path / "linear")
    assert json.loads((tmp_path / "linear" / "results.json").read_text())["accuracy"] > 0.8


@pytest.mark.slow
def test_accumulation_agrees_across_towers_and_engines(data, tmp_path):
    train("rotation", data / "train", tmp_path / "one", accumulate=2, **TINY)
    train("rotation", data / "train", tmp_path / "two", accumulate=2, towers=2, **TINY)
    require_same_update(RunFolder(tmp_path / "one"), RunFolder(tmp_path / "two"))
    on_jax("train", "rotation", "--data", data / "train", "--out", tmp_path / "jax", *TINY_FLAGS,
           "--accumulate", 2, "--towers", 2, "--deterministic")  # fmt: skip
    require_same_update(RunFolder(tmp_path / "one"), RunFolder(tmp_path / "jax"))


@pytest.mark.slow
def test_per_tower_parts_are_dealt_out_in_turn(data, tmp_path):
    run = tmp_path / "run"
    train(Rivals, data / "train", run, towers=2, steps=1)
    stored, name = state(run), "own/dense/kernel"
    copies = [tower[name] for tower in RunFolder(run).checkpoint().states([name], [name], range(3))]
    assert [(copy == stored[name]).all() for copy in copies] == [True, False, True]
    assert (copies[1] == stored[f"towers/1/{name}"]).all()
    resume(run, steps=2, towers=1)
    assert not any(name.startswith("towers/") for name in state(run))


@pytest.mark.slow
def test_the_gpu_path_accumulates_and_logs_every_step(data, tmp_path):
    """test_conformance.py leads every method along this path, for one pass."""
    settings = TINY | {"width": 0.125, "log_every": 1, "accumulate": 2}
    train("autoencoder", data / "train", tmp_path / "plain", **settings)
    with posing_as_a_gpu(TensorFlowEngine):
        train("autoencoder", data / "train", tmp_path / "fast", **settings)
    assert (
        "pretended GPU (tensorflow, 1 tower), bfloat16" in (tmp_path / "fast/train.log").read_text()
    )
    plain, fast = ([line["loss"] for line in metrics(tmp_path / run)] for run in ("plain", "fast"))
    assert fast != plain
    assert fast == pytest.approx(plain, rel=0.05)
    assert {value.dtype for value in state(tmp_path / "fast").values()} == {np.dtype("float32")}


@pytest.mark.slow
def test_bfloat16_on_jax_follows_float32(pretrained, data, tmp_path):
    flags = ["--data", data / "train", "--out", tmp_path, "--precision", "bfloat16"]
    on_jax("train", "rotation", *flags, *TINY_FLAGS)
    exact, rounded = (metrics(run)[-1]["loss"] for run in (pretrained, tmp_path))
    assert rounded == pytest.approx(exact, rel=0.02)
    assert rounded != pytest.approx(exact, rel=1e-5)


def test_an_unusable_gpu_is_pointed_out(monkeypatch, messages, engine):
    if engine.accelerator:
        pytest.skip("this machine's GPU is usable")
    monkeypatch.setattr(base, "nvidia_cards", lambda: 1)
    Compute(devices="cpu").start()
    assert not messages.text
    Compute().start()
    assert "cannot use it" in messages.text


def test_devices_that_do_not_exist_are_refused():
    with pytest.raises(UserError, match="names GPU 63"):
        Compute(devices="63").start()
    with pytest.raises(UserError, match="Give at most"):
        Runtime(towers=64).start()
    with pytest.raises(UserError, match="--devices takes"):
        Compute(devices="gpu:x")


def test_running_out_of_memory_becomes_advice(engine):
    import tensorflow as tf

    with pytest.raises(UserError, match="--accumulate"), engine.explaining_failures():
        tf.fill((2**20, 2**20, 2**10), 1.0)


@pytest.mark.parametrize(
    ("given", "fraction"),
    [({}, "0.95"), ({"MEM_FRACTION": "0.5"}, None), ({"PREALLOCATE": "true"}, None)],
)
def test_jax_may_grow_to_most_of_the_memory_unless_told_otherwise(monkeypatch, given, fraction):
    monkeypatch.setattr(os, "environ", {f"XLA_PYTHON_CLIENT_{k}": v for k, v in given.items()})
    prepare("jax")
    assert os.environ.get("XLA_CLIENT_MEM_FRACTION") == fraction


@pytest.mark.slow
def test_jax_starts_without_its_cpu_platform_and_names_a_missing_one(pretrained, data, tmp_path):
    """A CPU device poses as the GPU that JAX_PLATFORMS=cuda would leave as the only one."""
    pytest.importorskip("jax", reason="needs the jax extra")
    program = """
import jax, types
from ssl_trainers.core.config.runtime import Compute
gpu = types.SimpleNamespace(platform="gpu", device_kind="card", compute_capability="9.0", id=0)
cpus = jax.devices()
jax.local_devices = lambda backend=None: {None: [gpu]}[backend]
jax.devices, jax.config.update = lambda _: cpus, lambda *_: None
assert Compute(backend="jax").start().has_bfloat16
"""
    subprocess.run([sys.executable, "-c", program], check=True, cwd=ROOT)
    command = "embed", pretrained, "--data", data / "val", "--out", tmp_path / "a.h5"
    output = finish(start(*command, "--backend", "jax", JAX_PLATFORMS="rocm"), 2)
    assert "no device with JAX_PLATFORMS=rocm" in output


def test_inference_adds_up_large_tensors_in_two_threads_at_once(engine):
    def summed(_, inputs):
        terms = [ops.cumsum(inputs["x"] + n, axis=0) for n in range(6)]
        return {"y": ops.max(reduce(ops.add, terms))}

    infer, x = engine.inference(summed)({}), np.zeros((4, 2_500_000), np.float32)
    found = dealt_out(engine, lambda *_: infer({"x": x}), range(4))
    assert [one["y"] for one in found] == [60] * 4
