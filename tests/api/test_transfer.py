import json
import shutil

import h5py
import numpy as np
import pytest
from PIL import Image

from ssl_trainers import UserError, embed, evaluate, resume, transfer
from ssl_trainers.core.config.runtime import Compute
from ssl_trainers.core.method.inference import Inference
from ssl_trainers.core.state.checkpoints import CheckpointFolder
from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.evaluation.transfer.random_start import RandomStarts
from ssl_trainers.evaluators.classification import predict_by_head
from ssl_trainers.trainers.runs.stored import StoredRun
from tests.helpers import CLASSES, state, stripes

SHORT = {"steps": 60, "batch_size": 12, "learning_rates": [0.01]}


@pytest.fixture
def run_transfer(pretrained, data, tmp_path):
    def run_transfer(name="out", val_data=data / "val", **settings):
        return transfer(pretrained, data / "train", val_data, tmp_path / name, **settings)

    return run_transfer


@pytest.mark.usefixtures("_real_plots")
@pytest.mark.parametrize("mode", ["knn", "linear"])
def test_frozen_features(run_transfer, tmp_path, mode):
    results = run_transfer(mode=mode, labels_per_class=8, layers="all", ten_crop=True)
    assert results == json.loads((tmp_path / "out" / "results.json").read_text())
    assert (results["training_images"], results["test_images"]) == (24, 21)
    assert list(results["layer_accuracy"]) == ["conv1", "conv2", "conv3", "conv4", "features"]
    for prefix in ("", "baseline_"):
        low, high = results[f"{prefix}accuracy_interval"]
        assert 0.4 < low < results[f"{prefix}accuracy"] <= high
        assert tuple(results[f"{prefix}per_class_accuracy"]) == CLASSES
    assert Image.open(tmp_path / "out" / "confusion.png").width > 500


def test_the_baseline_is_the_untrained_network_under_the_same_protocol(
    run_transfer, pretrained, data, tmp_path
):
    source, folder = StoredRun(pretrained, Compute(), None), CheckpointFolder(tmp_path)
    untrained = RandomStarts(source.load(), source.open_data(data / "train", None))(seed=0)
    folder.save(0, untrained, towers=1, seconds=0)
    results = run_transfer(checkpoint=folder.file(0), labels_per_class=1, layers="all")
    assert results["layer_accuracy"] == results["baseline_layer_accuracy"]
    assert results["gain"] == 0


def test_no_choice_depends_on_the_test_labels(run_transfer, data, tmp_path):
    swapped = shutil.copytree(data / "val", tmp_path / "swapped")
    for old, new in (("across", "x"), ("down", "across"), ("x", "down")):
        (swapped / old).rename(swapped / new)
    honest, misled = (run_transfer(val_data=v, layers="all") for v in (data / "val", swapped))
    assert misled["accuracy"] < 0.5 < honest["accuracy"]
    assert (misled["layer"], misled["chosen"]) == (honest["layer"], honest["chosen"])


def test_a_validation_set_with_fewer_classes_keeps_their_names(run_transfer, data, tmp_path):
    shutil.copytree(data / "val" / "down", tmp_path / "one" / "down")
    assert run_transfer(val_data=tmp_path / "one")["per_class_accuracy"] == {"down": 1}


@pytest.mark.slow
def test_the_finetuned_classifier_is_a_run(run_transfer, pretrained, data, tmp_path):
    settings = {"mode": "finetune", "labels_per_class": 10, **SHORT, "learning_rates": [1e-7, 0.01]}
    results, out = run_transfer(**settings), tmp_path / "out"
    assert results["chosen"] == results["baseline_chosen"] == {"learning_rate": 0.01}
    assert evaluate(out, data / "val", tmp_path / "scores")["accuracy"] == results["accuracy"] > 0.6
    with h5py.File(embed(out, data / "val", tmp_path / "emb.h5")) as file:
        assert file["emb"].shape == (21, 64)

    kernel = "backbone/conv1/conv/kernel"
    assert (state(out, 0)[kernel] == state(pretrained)[kernel]).all()
    assert (state(out)[kernel] != state(pretrained)[kernel]).any()
    ours, theirs = (RunFolder(run).read().settings for run in (out, out / "baseline"))
    assert {name for name in ours if ours[name] != theirs[name]} == {"init", "init_scopes"}

    assert run_transfer(**settings) == results
    assert resume(out)["baseline_accuracy"] == results["baseline_accuracy"]
    with pytest.raises(UserError, match="--seed is 0 there"):
        run_transfer(**settings, seed=1)


def test_frozen_layers_keep_their_bits_and_statistics(run_transfer, pretrained, data, tmp_path):
    run_transfer(mode="finetune", load_layers=3, train_layers=1, training=["mirror=false"], **SHORT)
    source, start, end = state(pretrained), state(tmp_path / "out", 0), state(tmp_path / "out")
    for name in (name for name in source if name.startswith("backbone/")):
        is_frozen = "conv4" not in name
        assert (start[name] == source[name]).all() == is_frozen
        assert (end[name] == start[name]).all() == is_frozen

    stored = StoredRun(tmp_path / "out", Compute(), None)
    assert not stored.config.mirror
    loaded, images = stored.load(), stripes(5, seed=4)[0]
    np.savez(tmp_path / "pairs.npz", images=np.concatenate([images, images[:, :, ::-1]]))
    pairs = stored.open_data(tmp_path / "pairs.npz", None)
    ten = predict_by_head(loaded, pairs, ten_crop=True)["conv4"]
    np.testing.assert_allclose(ten[:5], ten[5:], atol=1e-5)
    by_size = [
        Inference(loaded.engine, loaded.networks, stored.trainer.classify_crops, size)(
            loaded.weights, pairs
        )
        for size in (3, 50)
    ]
    np.testing.assert_allclose(by_size[0]["conv4"], by_size[1]["conv4"], atol=1e-5)


@pytest.mark.slow
def test_augmented_probes_are_independent_and_leave_the_backbone(
    run_transfer, pretrained, tmp_path
):
    results = run_transfer("both", augment=True, layers=["conv2", "conv3"], **SHORT)
    run_transfer("alone", augment=True, layers=["conv3"], **SHORT)
    assert results["accuracy"] > 0.6
    both, alone, source = (
        state(tmp_path / "both/probe"),
        state(tmp_path / "alone/probe"),
        state(pretrained),
    )
    kernel = "probe_conv3/logits/kernel"
    np.testing.assert_allclose(both[kernel], alone[kernel], atol=1e-5)
    assert all((both[n] == source[n]).all() for n in source if n.startswith("backbone/"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"layers": "conv9"}, "Choose from conv1"),
        ({"mode": "knn", "steps": 5}, "--steps has no effect"),
        ({"steps": 5}, "Add --augment"),
        ({"mode": "finetune", "train_layers": 9}, "has 4 layers"),
        ({"mode": "finetune", "training": "seed=1"}, "sets 'seed' itself"),
        ({"checkpoint": 3}, "has steps 0, 1, 2, 4"),
    ],
)
def test_bad_settings(run_transfer, settings, message):
    with pytest.raises(UserError, match=message):
        run_transfer(**settings)


@pytest.mark.parametrize("mode", ["linear", "finetune"])
def test_the_source_run_is_never_the_output(pretrained, data, mode):
    with pytest.raises(UserError, match="is a run"):
        transfer(pretrained, data / "train", data / "val", pretrained, mode=mode)
