"""What a release promises: its names keep working, and what it stored keeps opening."""

import inspect
import json
import re
import shutil
import subprocess
import sys

import h5py
import numpy as np
import pytest

import ssl_trainers
from ssl_trainers.cli.main import COMMANDS, main
from ssl_trainers.core.config.runtime import Compute
from ssl_trainers.core.state.loaded_run import LoadedRun
from ssl_trainers.datasets.image_set import DataInfo, ImageSet
from ssl_trainers.evaluators.classification import predict_all
from ssl_trainers.evaluators.generation.sample_quality import samples
from ssl_trainers.evaluators.protocols import Classifies, Generates
from ssl_trainers.preprocess.random import Random
from ssl_trainers.trainers.registry import METHODS
from ssl_trainers.trainers.runs.stored import StoredRun
from tests.helpers import ROOT, read_csv, state

STORED = ROOT / "tests" / "stored"
RELEASED = json.loads((STORED / "public.json").read_text())

MEMBERS = {  # what the manual tells users to call or override
    "Trainer": "build_model compute_losses phases measure outputs chance_levels build_backbone "
    "main_part train_model evaluators",
    "Config": "reorient",
    "Batch": "from_all_towers",
    "Hook": "before_epoch before_step after_step after_epoch on_exception",
    "JointEmbedding": "embedding_loss build_encoder draw_views embed",
    "Evaluator": "evaluate",
    "DataSpec": "default_side training_examples sampler",
    "Backbone": "stages scaled",
    "Task": "names read_targets loss metrics column build_head activation decode columns "
    "fit_linear",
}
HANDED_OVER = {  # Users' code is given these, and never builds or imports them.
    "batch.random": (Random, "uniform normal integers coin dropout"),
    "run": (LoadedRun, "features apply trainer step"),
    "images": (ImageSet, "labels classes paths subset"),
    "trainer.data": (DataInfo, "height width channels classes"),
    "trainer": (ssl_trainers.Trainer, "needs_labels learns_features data_spec_class"),
    "backbone": (ssl_trainers.Backbone, "layers stride"),
    "task": (ssl_trainers.Task, "metric"),
    "generator": (Generates, "latent_size generate"),
    "classifier": (Classifies, "probabilities"),
}


def parameters_of(value):
    """No caller can depend on what the dictionary of further keywords is called."""
    parameters = inspect.signature(value).parameters.values()
    return " ".join("**" if own.kind is own.VAR_KEYWORD else own.name for own in parameters)


def public_surface(read_output):
    """Parameters by function or class, and flags by command."""
    surface = {}
    for name in ssl_trainers.__all__:
        value = getattr(ssl_trainers, name)
        is_error = isinstance(value, type) and issubclass(value, BaseException)
        surface[name] = "" if is_error else parameters_of(value)
        for member in MEMBERS.get(name, "").split():
            surface[f"{name}.{member}"] = parameters_of(getattr(value, member))
    for name, (owner, members) in HANDED_OVER.items():
        fields = {field for base in owner.__mro__ for field in inspect.get_annotations(base)}
        for member in members.split():
            value = None if member in fields else getattr(owner, member)
            surface[f"{name}.{member}"] = parameters_of(value) if callable(value) else ""
    for command in [*COMMANDS, *(f"train {method}" for method in METHODS)]:
        with pytest.raises(SystemExit):
            main([*command.split(), "--help"])
        flags = re.findall(r"^  (--[\w-]+)", read_output(), re.MULTILINE)
        surface[f"ssl-trainers {command}"] = " ".join(flags)
    return surface


def test_every_released_name_is_still_there_and_none_came_unnoticed(capsys):
    current = public_surface(lambda: capsys.readouterr().out)
    for name, words in RELEASED.items():
        assert set(words.split()) <= set(current[name].split()), name
    assert current == RELEASED, (
        "Is the new name worth keeping for good? Then add it to public.json."
    )


def test_building_blocks_are_documented_and_import_without_keras():
    program = """
import sys
sys.modules.update(keras=None, tensorflow=None, jax=None)
import ssl_trainers
for name in set(ssl_trainers.__all__) - {"BatchNorm", "MaxPool"}:  # They are Keras layers.
    getattr(ssl_trainers, name)
"""
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)
    manual = (ROOT / "docs" / "writing-a-method.md").read_text()
    for name in ssl_trainers.__all__:
        value = getattr(ssl_trainers, name)
        if value.__module__.split(".")[1] in ("losses", "preprocess", "evaluators"):
            assert value.__doc__, name
            assert f"`{name}" in manual, name


@pytest.mark.parametrize(
    "method", ["bilevel", "dfgan", "dino", "mae", "metric", "spot-artifacts", "video-speed", "wsci"]
)
def test_runs_of_other_methods_open_whole(method, tmp_path):
    folder = STORED / "format-1"
    data = folder / ("video.mp4" if method.startswith("video") else "data.npz")
    loaded = StoredRun(folder / method, Compute(), None).load()
    assert set(loaded.networks.state_names()) == set(state(folder / method))
    ssl_trainers.embed(folder / method, data, tmp_path / "new.h5")
    with h5py.File(folder / f"{method}.h5") as old, h5py.File(tmp_path / "new.h5") as new:
        scale = np.abs(old["emb"][:]).max()  # video decoders may round differently
        np.testing.assert_allclose(new["emb"][:], old["emb"][:], atol=0.01 * scale)


def test_a_stored_classifier_of_tiled_measurements_predicts_as_it_did_and_trains_on(tmp_path):
    run, data = STORED / "format-1" / "measured", STORED / "format-1" / "measured.npz"
    old = read_csv(run.with_suffix(".csv"))
    new = read_csv(ssl_trainers.predict(run, data, tmp_path / "new.csv", per_tile=True))
    assert [(row["path"], row["class"]) for row in new] == [(r["path"], r["class"]) for r in old]
    np.testing.assert_allclose(
        *([float(row["probability"]) for row in rows] for rows in (new, old)), atol=1e-4
    )
    require_same_last_step(shutil.copytree(run, tmp_path / "run"), data)


@pytest.mark.parametrize("name", ["probe", "fit", "fit-tags", "fit-masks", "distill", "onnx-probe"])
def test_fitted_runs_open_whole_and_predict_as_they_did(name):
    if name == "onnx-probe":
        pytest.importorskip("onnxruntime", reason="needs the onnx extra")
    folder = STORED / "format-1"
    run = StoredRun(folder / name, Compute(), None)
    loaded = run.load()
    assert set(loaded.networks.state_names()) == set(state(folder / name))
    found = predict_all(loaded, run.open_data(folder / "data.npz", None))
    np.testing.assert_allclose(found[:2], np.load(folder / "fitted.npz")[name], atol=1e-3)


def test_a_stored_conditional_generator_draws_as_it_did():
    run = STORED / "format-1" / "projected-gan"
    loaded = StoredRun(run, Compute(), None).load()
    assert set(loaded.networks.state_names()) == set(state(run))
    drawn = samples(loaded, 3).take(np.arange(3)).astype(int)
    np.testing.assert_allclose(drawn, np.load(run.with_suffix(".npy")), atol=1)


def test_a_stored_posefix_refines_as_it_did(tmp_path):
    folder = STORED / "format-1"
    given = (folder / "people" / name for name in ("keypoints.json", "poses.json"))
    ssl_trainers.refine(folder / "posefix", *given, tmp_path / "new.json")
    old, new = (json.loads(p.read_text()) for p in (folder / "posefix.json", tmp_path / "new.json"))
    np.testing.assert_allclose(
        [p["keypoints"] for p in new], [p["keypoints"] for p in old], atol=0.02
    )


def test_a_run_of_format_1_embeds_as_it_did_and_trains_on(tmp_path):
    folder = shutil.copytree(STORED / "format-1", tmp_path / "stored")
    ssl_trainers.embed(folder / "run", folder / "data.npz", tmp_path / "new.h5")
    with h5py.File(folder / "embedding.h5") as old, h5py.File(tmp_path / "new.h5") as new:
        np.testing.assert_allclose(new["emb"][:], old["emb"][:], atol=1e-5)
        assert list(new["paths"]) == list(old["paths"])
    require_same_last_step(folder / "run", folder / "data.npz")


def require_same_last_step(run, data):
    """It pins the order of the examples, the random draws and the update."""
    last = state(run, 2)
    (run / "checkpoints" / "step-2.safetensors").unlink()
    ssl_trainers.resume(run, data=data)
    again = state(run, 2)
    assert again.keys() == last.keys()
    for name, value in last.items():
        np.testing.assert_allclose(again[name], value, atol=2e-5, err_msg=name)


def test_the_same_command_carries_on_a_run_whose_defaults_have_changed(tmp_path):
    folder = shutil.copytree(STORED / "format-1", tmp_path / "stored")
    given = {"width": 0.0625, "batch_size": 8, "groups": 2, "steps": 1}
    ssl_trainers.train("bilevel", folder / "data.npz", folder / "bilevel", **given)
    config = StoredRun(folder / "bilevel", Compute(), None).config
    assert (config.optimizer, config.decay_kind, config.loss_power) == ("momentum", "gradient", 0)


def test_the_same_command_carries_on_a_run_whose_default_backbone_has_changed(tmp_path):
    folder = shutil.copytree(STORED / "format-1", tmp_path / "stored")
    given = {"width": 0.0625, "batch_size": 4, "views": 2, "projector": [8, 4], "prototypes": 4}
    ssl_trainers.train("dino", folder / "data.npz", folder / "dino", steps=1, **given)
    assert StoredRun(folder / "dino", Compute(), None).config.model == "convnet4"
