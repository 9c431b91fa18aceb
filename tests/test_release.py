"""What the release 4adf428 stored gives the same results now. `stored/write_release.py` made it."""

import dataclasses
import json
import shutil

import h5py
import keras
import numpy as np
import pytest

import ssl_trainers
from ssl_trainers.api.evaluate import Evaluation
from ssl_trainers.datasets.image_set import DataInfo
from ssl_trainers.evaluation.compare.candidates import Comparison
from ssl_trainers.evaluation.former_keys import FormerRepr, former_key
from ssl_trainers.evaluation.transfer.protocol import TransferProtocol
from ssl_trainers.trainers.registry import find_method
from ssl_trainers.utils.keys import content_key
from tests.helpers import ROOT, pixels_of, read_csv, state

RELEASE = ROOT / "tests" / "stored" / "release-4adf428"
DATA = RELEASE / "data.npz"

pytestmark = pytest.mark.usefixtures("_unoptimised_graphs")


def assert_same_state(run, released):
    ours, theirs = state(run, 4), state(RELEASE / released, 4)
    assert ours.keys() == theirs.keys()
    for name, values in theirs.items():  # another processor rounds differently
        np.testing.assert_allclose(ours[name], values, rtol=1e-3, atol=1e-4, err_msg=name)


@pytest.mark.parametrize("name", ["pretext", "gan", "classifier"])
def test_a_run_resumes_to_the_same_state(name, tmp_path):
    run = shutil.copytree(RELEASE / name, tmp_path / name)
    (run / "checkpoints" / "step-4.safetensors").unlink()
    ssl_trainers.resume(run, data=DATA)
    assert_same_state(run, name)


def test_the_same_command_finishes_a_run_that_was_stopped(tmp_path):
    run = shutil.copytree(RELEASE / "stopped", tmp_path / "run")
    ssl_trainers.train("rotation", DATA, run, width=0.0625, batch_size=8, steps=4)
    assert_same_state(run, "pretext")


def test_it_embeds_alike_and_its_embeddings_rank(tmp_path):
    new = shutil.copy(RELEASE / "embedding.h5", tmp_path)  # embed may replace what it wrote then
    ssl_trainers.embed(RELEASE / "pretext", DATA, new)
    with h5py.File(RELEASE / "embedding.h5") as old, h5py.File(new) as file:
        np.testing.assert_allclose(file["emb"][:], old["emb"][:], atol=1e-5)
        for name in ("paths", "identities"):
            assert list(file[name]) == list(old[name])
    results = ssl_trainers.rank(RELEASE / "embedding.h5", new, tmp_path / "ranks", excluder="none")
    assert results["CMC"][0] == 1


def test_it_predicts_alike(tmp_path):
    new = shutil.copy(RELEASE / "predictions.csv", tmp_path)
    ssl_trainers.predict(RELEASE / "classifier", DATA, new, all_classes=True)
    old = read_csv(RELEASE / "predictions.csv")
    for ours, theirs in zip(read_csv(tmp_path / "predictions.csv"), old, strict=True):
        assert (ours["path"], ours["class"]) == (theirs["path"], theirs["class"])
        assert float(ours["p(0)"]) == pytest.approx(float(theirs["p(0)"]), abs=1e-5)


def test_it_samples_alike(tmp_path):
    for path in ssl_trainers.sample(RELEASE / "gan", tmp_path, count=2):
        old = pixels_of(RELEASE / "samples" / path.name)
        np.testing.assert_allclose(pixels_of(path).astype(int), old, atol=1)


@pytest.mark.parametrize("name", ["pretext", "gan", "classifier"])
def test_it_exports_alike(name, tmp_path):
    network = keras.saving.load_model(ssl_trainers.export(RELEASE / name, tmp_path / "net.keras"))
    inputs = np.linspace(-2, 2, 8).reshape(2, 4) if name == "gan" else np.load(DATA)["images"]
    old = np.load(RELEASE / "exported.npz")[name]
    new = keras.ops.convert_to_numpy(network(inputs.astype(np.float32)))
    np.testing.assert_allclose(new, old, atol=1e-4 * max(1, np.abs(old).max()))


def config_of(method):
    return find_method(method)[1].config_class()


@pytest.mark.parametrize(
    ("value", "name", "key"),
    [
        (config_of("supervised"), None, "3a963338de2240d6fcfb238b66a30b0d"),
        (config_of("video-supervised"), None, "e233b2bec1242be607b35df80bb1c96b"),
        (config_of("linear-probe"), None, "5c279a3de88db507ed4173e9f73d4fb0"),
        (config_of("rotation"), None, "9047eb8e2a1e8dd3a149d3aebce95600"),
        (TransferProtocol(), "Protocol", "d500ecf62b4228a273792d26e9757d61"),
        (Comparison(), "Comparison", "acc106872e4e50d85d72ac46ba5d2a4d"),
        (Evaluation(), "Evaluation", "4d86a3f05bfefe436322654ea47418ef"),
        (DataInfo(1, 2, 3, 4), "DataInfo", "34f8444853c42c395f582b596cac9016"),
    ],
)
def test_former_keys_are_those_that_the_release_computed(value, name, key):
    assert former_key(FormerRepr(value, name)) == key


def test_a_search_under_its_former_key_is_not_done_again(tmp_path):
    out, settings = tmp_path / "out", {"mode": "finetune", "steps": 1, "batch_size": 8}
    out.mkdir()
    seen = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "ssl_trainers.evaluation.transfer.trained.former_key", lambda *parts: "former"
        )
        patch.setattr(
            "ssl_trainers.evaluation.transfer.trained._search",
            lambda *a, **k: seen.append(a) or (0.01, ""),
        )
        (out / ".search-former.json").write_text(json.dumps([0.125, ""]))
        results = ssl_trainers.transfer(RELEASE / "pretext", DATA, DATA, out, **settings)
    assert results["chosen"] == {"learning_rate": 0.125}
    assert len(seen) == 1  # the baseline's


def test_keys_outlive_renaming_reordering_and_new_optional_fields():
    before = dataclasses.make_dataclass("Before", ["size", "kinds"])(3, ("a", "b"))
    after = dataclasses.make_dataclass("After", ["kinds", "added", "size"])(["a", "b"], None, 3)
    assert content_key(value=before) == content_key(value=after)
    assert content_key(value=before) != content_key(value=dataclasses.replace(before, size=4))
    assert content_key(a=1, b=[2.5, "é"]) == "7209a61af76aa6f2462ca7ab2393b07b"
