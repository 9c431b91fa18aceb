import csv
import shutil

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from ssl_trainers import Outcome, UserError, compare, evaluate, resume, train
from ssl_trainers.core.method.data_spec import DataSpec
from ssl_trainers.trainers.supervised.bilevel import Bilevel
from ssl_trainers.utils.deferred import keras, ops
from tests.helpers import (
    CLASSES,
    assert_same_bits,
    metrics,
    pixels_of,
    state,
    stripes,
    write_folder,
)


class RepeatedImages(DataSpec):
    def sampler(self, images):
        return lambda draw: np.arange(self.config.groups).repeat(
            self.config.batch_size // self.config.groups
        )


class GivenGradients(Bilevel):
    """Group i's gradient is the first two values of image i."""

    data_spec_class = RepeatedImages

    def build_model(self):
        dense = keras.layers.Dense(1, use_bias=False, kernel_initializer="ones", name="dense")
        self.line = keras.Sequential([keras.Input((2,)), dense], name="line")
        return [self.main_part("classifier", self.line)]

    def compute_losses(self, batch):
        return Outcome({"classifier": ops.mean(self.line(4 * batch.images[:, 0, :2, 0]))})

    def classify_crops(self, batch):
        return {"line": ops.one_hot(batch.labels, 2)}


def rows_of(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.usefixtures("_unoptimised_graphs")
@pytest.mark.parametrize(
    ("gradients", "expected"),
    [
        ([(1, 0), (2, 0), (0, 3), (-1, 1)], (1.5, -0.5)),
        ([(3, 0), (2, 0), (0, 3), (-1, 1)], (1.5, -0.5)),
        ([(1, 2), (1, 2), (1, 2)], (1, 2)),
        ([(1, 0), (-2, 1)], (2, -1)),
        ([(1, 0), (0, 3), (0, 0)], (0, 0)),
    ],
)
def test_the_update_is_the_weighted_gradient_and_then_decay(tmp_path, gradients, expected):
    k, images = len(gradients), np.zeros((len(gradients), 16, 16, 1), np.float32)
    images[:, 0, :2, 0] = np.array(gradients) / 8 + 0.5
    np.savez(tmp_path / "data.npz", images=images, labels=np.arange(k) % 2)
    plain = {"learning_rate": 1, "warmup": 0, "damping": 0, "weight_decay": 0.25, "steps": 1}
    plain |= {"optimizer": "momentum", "decay_kind": "gradient"}
    train(
        GivenGradients, tmp_path / "data.npz", tmp_path / "run", groups=k, batch_size=2 * k, **plain
    )
    moved = 1 - state(tmp_path / "run")["line/dense/kernel"].ravel()
    np.testing.assert_allclose(moved, np.array(expected) + 0.25, atol=1e-5)


def test_bilevel_learns_through_noise_and_names_the_wrong_labels(data, tmp_path):
    folder, run = write_folder(tmp_path / "train", *stripes(150, seed=2)), tmp_path / "run"
    settings = {"width": 0.25, "batch_size": 32, "groups": 4, "steps": 100, "label_noise": 0.3}
    results = train("bilevel", folder, run, val_data=data / "val", **settings)
    assert results["validation"]["accuracy"] > 0.9
    assert results["suspect_precision"] > 0.9
    assert results["accuracy/memorised"] < 0.2 < 0.85 < results["accuracy/true_labels"]
    assert {"validation/accuracy", "accuracy/given_labels"} <= set(metrics(run)[-1])
    rows = rows_of(run / "suspects.csv")
    assert len(rows) == 150
    assert all(row["path"].startswith(row["true_label"]) for row in rows)
    assert sum(row["label"] != row["true_label"] for row in rows) == 45
    assert (
        np.mean([row["predicted"] == row["true_label"] != row["label"] for row in rows[:30]]) > 0.9
    )
    assert np.ptp(pixels_of(run / "suspects.png")) > 0


@pytest.mark.usefixtures("_unoptimised_graphs")
@pytest.mark.slow
def test_the_papers_network_and_crops_with_a_class_named_like_a_formula(data, tmp_path, messages):
    folder = shutil.copytree(data / "train", tmp_path / "train")
    (folder / "down").rename(folder / "=down")
    paper = {
        "model": "inception-small",
        "padded_crop": 13,
        "dropout": 0.5,
        "input_scaling": "per-image",
    }
    small = {"width": 0.125, "steps": 1, "batch_size": 8, "groups": 4, "labels_per_class": 3}
    train("bilevel", folder, tmp_path / "run", schedule="staircase", **paper, **small)
    assert "fewer examples than there are --groups" in messages.text
    assert "'=down" in {row["label"] for row in rows_of(tmp_path / "run" / "suspects.csv")}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"groups": 1}, "at least 2"),
        ({"groups": 7}, "multiple of the 7"),
        ({"accumulate": 2}, "--accumulate"),
    ],
)
def test_impossible_groups_are_refused(data, tmp_path, settings, cause):
    with pytest.raises(UserError, match=cause):
        train("bilevel", data / "train", tmp_path / "run", **settings)


def test_wsci_learns_from_attributes_and_finds_foreign_images(data, tmp_path):
    images, labels = stripes(90, seed=2)
    images[:15] = np.random.default_rng(0).integers(0, 256, (15, 2, 2, 3)).repeat(8, 1).repeat(8, 2)
    folder, run = write_folder(tmp_path / "train", images, labels), tmp_path / "run"
    train("supervised", data / "train", tmp_path / "start", width=0.25, batch_size=16, steps=120)
    (attributes := tmp_path / "a.csv").write_text(
        f",{','.join(CLASSES)}\nrows,1,1,-1\ncolumns,-1,1,1"
    )
    results = train(
        "wsci",
        folder,
        run,
        init=tmp_path / "start",
        attributes=attributes,
        steps=200,
        val_data=data / "val",
    )
    assert results["validation"]["accuracy"] > 0.9
    rows = rows_of(run / "outliers.csv")
    weights = [float(row["weight"]) for row in rows]
    assert weights == sorted(weights)
    assert 0.501 <= weights[0] < weights[-1] == 1
    assert roc_auc_score([int(row["path"][-7:-4]) >= 15 for row in rows], weights) > 0.8

    last, start = state(run), state(tmp_path / "start")
    assert last["attributes/matrix"].tolist() == [[1, 1, -1], [-1, 1, 1]]
    backbone = [name for name in last if name.startswith("backbone/")]
    assert_same_bits(*({name: own[name] for name in backbone} for own in (last, start)))
    attributes.unlink()
    assert (
        evaluate(run, data / "val", tmp_path / "scores")["accuracy"]
        == results["validation"]["accuracy"]
    )
    assert resume(run, steps=201)["step"] == 201


@pytest.mark.usefixtures("_unoptimised_graphs")
def test_fine_tuning_sees_the_cached_features_and_leaves_batch_norm(data, pretrained, tmp_path):
    settings = {"init": pretrained, "steps": 1, "batch_size": 8}
    frozen, tuned = (
        train("wsci", data / "train", tmp_path / str(own), fine_tune=own, **settings)
        for own in (False, True)
    )
    for tag in ("losses/weighted_cls_loss", "losses/reconstruction_loss"):
        assert tuned[tag] == pytest.approx(frozen[tag], rel=1e-4)
    before, after = state(pretrained), state(tmp_path / "True")
    changed = {n for n in after if n.startswith("backbone/") and (after[n] != before[n]).any()}
    assert changed == {f"backbone/conv{n}/conv/kernel" for n in range(1, 5)}
    assert (after["attributes/matrix"] == np.eye(3)).all()


def test_a_wsci_run_that_states_no_form_of_adam_keeps_its_own(pretrained, data, tmp_path):
    settings = {
        "init": pretrained,
        "steps": 2,
        "batch_size": 8,
        "epsilon": 1,
        "checkpoint_every": 1,
    }
    train("wsci", data / "train", tmp_path / "hat", **settings)
    train("wsci", data / "train", run := tmp_path / "run", epsilon_hat=False, **settings)
    start, hat, whole = state(run, 0), state(tmp_path / "hat"), state(run)
    name = next(name for name in start if name.startswith("encoder/") and name.endswith("kernel"))
    assert np.abs(hat[name] - start[name]).sum() < 0.5 * np.abs(whole[name] - start[name]).sum()

    stored = (run / "config.yaml").read_text()
    assert "  epsilon_hat: false\n" in stored
    (run / "config.yaml").write_text(stored.replace("  epsilon_hat: false\n", ""))
    (run / "checkpoints/step-2.safetensors").unlink()
    train("wsci", data / "train", run, **settings)
    assert_same_bits(state(run), whole)


def test_compare_refuses_methods_without_features(data, tmp_path):
    with pytest.raises(UserError, match="wsci learns no features"):
        compare(data / "train", tmp_path, methods=["rotation", "wsci"])
