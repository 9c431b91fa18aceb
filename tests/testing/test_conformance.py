import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework.config import disable_op_determinism

from ssl_trainers import SGD, MaxPool, Outcome, Part, UserError, WeightDecay, train
from ssl_trainers.cli.main import main
from ssl_trainers.engines.tensorflow import TensorFlowEngine
from ssl_trainers.testing import conformance
from ssl_trainers.testing.conformance import CHECKS, Conformance
from ssl_trainers.trainers.registry import METHODS
from ssl_trainers.utils.deferred import keras, ops
from tests.accelerator import AS_ON_A_GPU, POOLING, posing_as_a_gpu
from tests.helpers import ROOT, metrics, state
from tests.other_engine import serving
from tests.toys import Line, colours, dense

GPU_PATH = "gpu-path"
ALL = (*CHECKS, GPU_PATH)
# Each check traces the method anew. So a method is spared those in which only shared code could
# fail, and which a relative or another test makes. `ssl-trainers check METHOD` runs all.
SPARED = {
    # `parts` tests frozen parts, of which these have none, and scopes, which are the core's.
    "supervised": ("parts",),
    "dfgan": ("parts",),
    "mae": ("parts",),
    "metric": ("parts",),
    "posefix": ("parts",),
    "video-speed": ("parts",),
    # The images go only to a backbone, as in `supervised`.
    "bilevel": ("parts", "channels"),
    "wsci": ("channels",),
    # test_engines.py moves `rotation` to JAX and two towers, and `autoencoder` along the GPU path.
    "rotation": ("parts", "towers", "engines"),
    "autoencoder": ("parts", GPU_PATH),
    # With parts on each tower, `towers` resumes the run too.
    "lci": ("resumes",),
    # It is `video-speed`'s network under `supervised`'s loss.
    "video-supervised": ("parts", "resumes", "engines", GPU_PATH),
    # These share their views and their encoder with `simclr`, and any teacher with `dino`.
    "dino": ("channels",),
    "byol": ("parts", "channels"),
    "vicreg": ("parts", "channels", "resumes"),
    "swav": ("parts", "channels", GPU_PATH),
    **dict.fromkeys(
        ("barlow", "simsiam", "moco"), ("parts", "channels", "resumes", "engines", GPU_PATH)
    ),
    "ijepa": ("parts", "channels", "resumes"),
}
pytestmark = pytest.mark.usefixtures("_unoptimised_graphs")


@pytest.fixture(scope="module")
def suite_for(tmp_path_factory):
    return cache(lambda method: Conformance(method, tmp_path_factory.mktemp(method)))


@pytest.fixture(scope="module")
def one_process_on_jax():
    with serving(ROOT) as run:
        yield SimpleNamespace(run=run)


def case(method, check):
    """SimCLR's loss spans towers, so it stands for all methods in a quick run."""
    is_quick = method == "simclr" and check != GPU_PATH
    return pytest.param(method, check, marks=[] if is_quick else [pytest.mark.slow])


@pytest.mark.parametrize(
    ("method", "check"),
    [case(m, check) for m in METHODS for check in ALL if check not in SPARED.get(m, ())],
)
def test_registered_method(suite_for, method, check, request, monkeypatch):
    if check == "engines" and method != "simclr":  # That one starts its process as `check` does.
        monkeypatch.setattr(
            conformance, "subprocess", request.getfixturevalue("one_process_on_jax")
        )
    if check == GPU_PATH:  # Here it finds the method's reference run at hand.
        follows_float32_along_the_gpu_path(suite_for(method))
    elif (verdict := suite_for(method).check(check)) != "passed":
        pytest.skip(verdict)


@contextmanager
def deterministic_gpu():
    with posing_as_a_gpu(TensorFlowEngine):
        tf.config.experimental.enable_op_determinism()
        try:
            yield
        finally:
            disable_op_determinism()


def follows_float32_along_the_gpu_path(suite):
    reference, run = suite._reference.path, suite.folder / "gpu-path"
    with deterministic_gpu():
        train(suite.method, suite.data, run, **suite.settings | AS_ON_A_GPU)
    assert "pretended GPU (tensorflow, 1 tower), bfloat16" in (run / "train.log").read_text()
    exact, rounded = (metrics(one)[0]["loss"] for one in (reference, run))
    assert rounded == pytest.approx(exact, rel=0.03, abs=0.02)
    assert {value.dtype for value in state(run).values()} == {np.dtype("float32")}


@pytest.mark.slow
def test_our_max_pool_trains_along_the_gpu_path_and_that_of_keras_is_named(tmp_path, monkeypatch):
    follows_float32_along_the_gpu_path(suite := Conformance("supervised", tmp_path, **POOLING))
    monkeypatch.setattr(MaxPool, "call", keras.layers.MaxPooling2D.call)
    with deterministic_gpu(), pytest.raises(UserError, match=r"Use ssl_trainers\.MaxPool"):
        train("supervised", suite.data, tmp_path / "stock", **suite.settings)


@pytest.mark.slow
def test_every_method_lowers_along_the_gpu_path_on_jax(tmp_path):
    pytest.importorskip("jax", reason="needs the jax extra")
    subprocess.run([sys.executable, "-m", "tests.accelerator", tmp_path], cwd=ROOT, check=True)


def test_one_gpu_skips_the_check_of_towers(suite_for):
    suite = suite_for("simclr")
    suite.check("trains")
    with posing_as_a_gpu(TensorFlowEngine):
        assert suite.check("towers").startswith("skipped: it needs two GPUs")


class Summing(Line):
    def compute_losses(self, batch):
        return Outcome({"line": ops.sum(ops.square(self.line(colours(batch)) - 1))})


class Forgetful(Line):
    builds = count(1)

    def compute_losses(self, batch):
        return Outcome(
            {"line": ops.mean(ops.square(self.line(colours(batch)) - next(self.builds)))}
        )


class Idle(Line):
    def compute_losses(self, batch):
        return Outcome({"line": ops.mean(batch.images)})


class OnlyDecays(Idle):
    def build_model(self):
        return [Part("line", [dense("line")], SGD(0.1), decay=WeightDecay(0.1, "loss", ("*",)))]


class Detached(Line):
    def build_model(self):
        self.line, self.target = dense("line"), dense("target")
        return [Part("line", [self.line, self.target], SGD(0.1), decay=WeightDecay(0.1))]

    def compute_losses(self, batch):
        target = ops.stop_gradient(self.target(colours(batch)))
        return Outcome({"line": ops.mean(ops.square(self.line(colours(batch)) - target))})


@pytest.mark.parametrize(
    ("method", "check", "complaint"),
    [
        (Summing, "towers", "updates differ"),
        (Forgetful, "resumes", "other bits"),
        (Idle, "trains", "did not change"),
        (OnlyDecays, "trains", "no gradient.*: line"),
        (Detached, "trains", "no gradient.*: target"),
        (Idle, "montages", "no Montage"),
    ],
)
def test_a_faulty_method_is_caught(tmp_path, method, check, complaint):
    with pytest.raises(AssertionError, match=complaint):
        Conformance(method, tmp_path).check(check)


def test_a_method_trains_though_all_its_variables_decay(tmp_path):
    assert (
        Conformance(Line, tmp_path, weight_decay=0.1, decay_filter=["*"]).check("trains")
        == "passed"
    )


def test_one_check_is_not_conformance(capsys):
    assert main(["check", "tests.toys.Line", "--checks", "trains"]) == 0
    printed = capsys.readouterr().out
    assert "passed 1 of the 7 checks" in printed
    assert "resumes: not run" in printed
    assert "conforms" not in printed


class Zooming(Line):
    def build_model(self):
        self.zoom = keras.layers.RandomZoom(0.5)
        return super().build_model()

    def compute_losses(self, batch):
        return super().compute_losses(replace(batch, images=self.zoom(batch.images, training=True)))


class ZoomingTeacher(Zooming):
    def compute_losses(self, batch):
        with batch.as_teacher():
            return super().compute_losses(batch)


@pytest.mark.parametrize("method", [Zooming, ZoomingTeacher])
def test_a_random_layer_outside_the_parts_is_refused(data, tmp_path, method):
    with pytest.raises(UserError, match=r"state that no part holds.*batch\.random"):
        train(method, data / "train", tmp_path / "run", steps=2)
