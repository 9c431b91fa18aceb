"""Folds, groups, leaks and the figures over them."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from sklearn import metrics

from ssl_trainers import UserError
from ssl_trainers.datasets.checks.overlap import shared_images
from ssl_trainers.datasets.labels.folds import groups_of, stratified_folds, with_groups
from ssl_trainers.datasets.loading.images import open_images
from ssl_trainers.evaluators.probes.splits import (
    LabelledSets,
    SplitSettings,
    described,
    scores_of,
    scores_on,
)
from ssl_trainers.losses.classification import balancing_weights, cross_entropy
from ssl_trainers.metrics.classification import ClassificationScores
from ssl_trainers.tasks import classifiers
from tests.helpers import numpy, stripes, tensor


def manifest(path, folder, patient_of):
    files = sorted(folder.glob("*/*.png"))
    rows = (f"{file};{file.parent.name};{patient_of(n)}" for n, file in enumerate(files))
    path.write_text("\r\n".join(["\ufeffMy study", "Path;Label;Patient ID", *rows]))
    return open_images(path)


@pytest.mark.parametrize("seed", range(5))
def test_no_fold_divides_a_group_and_each_has_every_class(seed):
    random = np.random.default_rng(seed)
    groups = random.integers(30, size=400)
    labels = np.where(random.random(400) < 0.8, groups % 3, random.integers(3, size=400))
    folds = stratified_folds(labels, 5, seed, groups)
    assert sorted(np.concatenate([held for _, held in folds])) == list(range(400))
    for known, held in folds:
        assert not set(groups[known]) & set(groups[held])
        assert np.bincount(labels[held]).min() > 10


def test_groups_come_from_a_spreadsheets_column(data, tmp_path):
    images = manifest(tmp_path / "a.csv", data / "val", lambda n: ("007", "7", "Ann", "ann")[n % 4])
    assert set(groups_of(with_groups(images, "patient_id"))) == {"7", "ann"}
    with pytest.raises(UserError, match="no column 'slide': its header has path, label"):
        with_groups(images, "slide")
    with pytest.raises(UserError, match="Give a manifest"):
        with_groups(open_images(data / "val"), "slide")


def test_a_group_on_both_sides_is_refused(data, tmp_path):
    known = manifest(tmp_path / "a.csv", data / "train", lambda n: n // 6)
    tested = manifest(tmp_path / "b.csv", data / "val", lambda n: 7 + n // 6)
    with pytest.raises(UserError, match="share the patient id 7"):
        LabelledSets.of(known, tested, None, SplitSettings(group_by="patient id"))


def test_evaluation_counts_the_groups_of_the_run(data, tmp_path, messages):
    images = manifest(tmp_path / "a.csv", data / "val", lambda n: n // 3)
    assert scores_on(images, images.labels, "patient id").units.max() + 1 == 7
    assert scores_on(open_images(data / "val"), images.labels, "patient").units.max() + 1 == 21
    assert "The intervals count images, not each patient" in messages.text


def cross_validated(tmp_path, labels, **settings):
    np.savez(tmp_path / "set.npz", images=stripes(len(labels), 0)[0], labels=labels)
    return LabelledSets.of(open_images(tmp_path / "set.npz"), None, None, SplitSettings(**settings))


def test_a_class_that_no_fold_tests_is_named(tmp_path):
    sets = cross_validated(tmp_path, ["cat", "dog"] * 10 + ["lynx"])
    splits = sets.splits()
    (warning,) = sets.warn_of_untested(splits)
    assert "is of lynx, so balanced accuracy and macro-F1 say nothing of 1 of the 3" in warning
    assert described(splits, sets.settings).endswith("with no test of lynx")
    assert scores_of(splits, [split.test.labels for split in splits]).is_cross_validated


@pytest.mark.parametrize("seed", range(3))
def test_a_few_folds_still_test_every_class(tmp_path, seed):
    sets = cross_validated(tmp_path, ["cat"] * 20 + list("aabbccdd"), seed=seed)
    assert not sets.warn_of_untested(sets.splits(enough=1))


def test_repeats_draw_other_labels_and_folds(data):
    sets = LabelledSets.of(
        open_images(data / "train"), None, None, SplitSettings(repeats=2, labels_per_class=3)
    )
    splits = sets.splits()
    assert [(split.seed, split.fold) for split in splits[4:6]] == [(0, 5), (1, 1)]
    assert splits[0].test.paths != splits[5].test.paths
    assert splits[0].train.paths != splits[5].train.paths


@pytest.mark.parametrize(("cache_gb", "name"), [(1, "copy.bmp"), (0, "copy.png")])
def test_a_copy_is_found_under_another_name(data, tmp_path, cache_gb, name):
    tested = shutil.copytree(data / "val", tmp_path / "val")
    Image.open(data / "train/down/005.png").save(tested / "across" / name)
    sets = (open_images(folder, cache_gb=cache_gb) for folder in (data / "train", tested))
    assert shared_images(*sets) == [(f"across/{name}", "down/005.png")]


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
def test_the_measures_agree_with_scikit_learn():
    random = np.random.default_rng(0)
    labels = random.choice(3, 200, p=[0.8, 0.15, 0.05])
    predictions = np.where(random.random(200) < 0.6, labels, random.integers(4, size=200))
    verdicts = ClassificationScores.of(labels, predictions)
    expected = {
        "balanced_accuracy": metrics.balanced_accuracy_score(labels, predictions),
        "macro_f1": metrics.f1_score(labels, predictions, average="macro"),
    }
    assert {name: verdicts.mean(name) for name in expected} == pytest.approx(expected)


def test_intervals_widen_with_groups_and_with_disagreeing_seeds():
    labels, groups = np.zeros(200, int), np.arange(200) // 20
    plain = ClassificationScores.of(labels, 1 * (groups < 3))
    seeds = np.repeat([0, 1, 2], 200)
    wrong = np.tile(groups, 3) < np.array([1, 3, 5])[seeds]
    repeated = ClassificationScores(np.tile(labels, 3), 1 * wrong, np.tile(plain.units, 3), seeds)
    widths = [
        np.ptp(v.interval("accuracy")) for v in (plain, replace(plain, units=groups), repeated)
    ]
    assert repeated.mean("accuracy") == pytest.approx(0.7)
    assert min(widths[1:]) > 3 * widths[0]


@pytest.mark.parametrize("mode", ["knn", "linear"])
def test_class_weights_rescue_a_rare_class(mode):
    random = np.random.default_rng(0)
    labels = 1 * (np.arange(600) < 30)
    features = np.c_[random.normal(labels, 1), np.full(600, 5.0)].astype(np.float32)
    rare = np.c_[random.normal(1, 1, 200), np.full(200, 5.0)].astype(np.float32)
    found = []
    for balanced in (False, True):
        fitted = classifiers.fit_tuned(
            *classifiers.fitter(mode, balanced), features, labels, 0, None, balanced
        )
        found.append(fitted.predict(rare).argmax(axis=1).mean())
    assert found[0] < 0.2 < 0.45 < found[1]


def test_the_weighted_loss_is_the_mean_of_the_classes_means():
    labels, logits = np.array([0, 0, 0, 1], "i4"), np.random.default_rng(0).normal(size=(4, 2))
    each = np.log(np.exp(logits).sum(axis=1)) - logits[range(4), labels]
    loss = cross_entropy(tensor(logits.astype("f4")), tensor(labels), balancing_weights((3, 1)))
    assert numpy(loss) == pytest.approx((each[:3].mean() + each[3]) / 2, rel=1e-5)
