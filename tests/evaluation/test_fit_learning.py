import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from ssl_trainers.datasets.labels.folds import stratified_folds
from ssl_trainers.evaluation.fit.class_heads import ClassEnsemble, ridge_head
from ssl_trainers.evaluation.fit.ensemble import Candidate
from ssl_trainers.evaluation.fit.joining import JoinedFeatures
from ssl_trainers.evaluation.fit.masks import _survives_mirroring
from ssl_trainers.evaluation.fit.ridge_heads import RidgeEnsemble
from ssl_trainers.tasks.classes import Classes
from ssl_trainers.tasks.masks.pixels import Pixels, linear_head
from ssl_trainers.tasks.tags import Tags

CLASSES = 4
MIXES = [{"signal": 1}, {"noise": 1}, {"signal": 1, "noise": 1}]
CANDIDATES = [Candidate(mix, variant) for mix in MIXES for variant in ClassEnsemble.variants]
EVERYTHING = np.ones(len(CANDIDATES), bool)


def clusters(labels, seed=0):
    """One block in which the classes form noisy clusters, and one of noise."""
    random = np.random.default_rng(seed)
    signal = 0.55 * random.normal(size=(CLASSES, 60))[labels] + random.normal(
        size=(len(labels), 60)
    )
    blocks = {"signal": signal, "noise": random.normal(size=(len(labels), 30))}
    blocks = {name: values.astype(np.float32) for name, values in blocks.items()}
    return JoinedFeatures(blocks, {name: [name] for name in blocks})


def folds_of(labels):
    fold_of = np.full(len(labels), -1)
    for number, (_, held_out) in enumerate(stratified_folds(labels, 5, seed=0)):
        fold_of[held_out] = number
    return fold_of


def accuracy(features, ensemble, allowed, truth):
    return np.mean(ensemble.head(ensemble.blend(allowed))(features.vectors).argmax(axis=1) == truth)


def held_out_probabilities(ensemble, fold_of):
    probabilities = np.full((len(fold_of), CLASSES), np.nan)
    for fold, (found, _) in enumerate(ensemble.held_out()):
        probabilities[fold_of == fold] = found
    return probabilities


@pytest.mark.parametrize("count", [12, 120])
def test_the_ridge_head_solves_its_least_squares_problem(count):
    truth = np.arange(200) % CLASSES
    mix, targets = clusters(truth).mix(MIXES[2]), np.eye(CLASSES, dtype=np.float32)[truth[:count]]
    x = np.vstack([mix.x[:count], 0.1**0.5 * np.eye(mix.x.shape[1])])
    wanted = np.linalg.lstsq(x, np.pad(targets - 1 / CLASSES, ((0, len(x) - count), (0, 0))))[0]
    found = ridge_head(mix, np.arange(count), targets)
    np.testing.assert_allclose(mix.x @ found, mix.x @ wanted / (mix.x @ wanted).std(), atol=1e-3)


@pytest.mark.parametrize("shares", [(1, 1, 1, 1), (20, 7, 3, 1)])
def test_the_pool_helps_even_if_its_classes_are_uneven(shares):
    pool = np.random.default_rng(0).choice(CLASSES, 500, p=np.divide(shares, sum(shares)))
    truth = np.concatenate([np.arange(3 * CLASSES) % CLASSES, pool])
    features, labels = clusters(truth), truth[: 3 * CLASSES]
    ensemble = ClassEnsemble(Classes(), features, CANDIDATES, labels, folds_of(labels))
    alone = np.array([not candidate.variant.uses_pool for candidate in CANDIDATES])
    without, with_pool = (accuracy(features, ensemble, one, truth) for one in (alone, EVERYTHING))
    assert with_pool > without + 0.02
    assert ensemble.blend(EVERYTHING).weights[3:6].sum() < 0.05  # those on the noise


def test_no_label_of_a_fold_reaches_its_predictions():
    truth = np.arange(200) % CLASSES
    features, labels = clusters(truth), truth[:20]
    fold_of = folds_of(labels)
    changed = np.where(fold_of == 2, 0, labels)
    first, second = (
        held_out_probabilities(
            ClassEnsemble(Classes(), features, CANDIDATES, one, fold_of), fold_of
        )
        for one in (labels, changed)
    )
    np.testing.assert_array_equal(first[fold_of == 2], second[fold_of == 2])
    assert np.abs(first - second)[fold_of != 2].max() > 0.01


def test_labels_that_mean_nothing_give_chance_and_little_confidence():
    features = clusters(np.arange(300) % CLASSES)
    labels = np.random.default_rng(1).permutation(np.arange(100) % CLASSES)
    ensemble = ClassEnsemble(Classes(), features, CANDIDATES, labels, folds_of(labels))
    held_out = held_out_probabilities(ensemble, folds_of(labels))
    assert np.mean(held_out.argmax(axis=1) == labels) < 0.37
    assert held_out.max(axis=1).mean() < 0.45


@pytest.mark.parametrize("per_class", [1, 2])
def test_it_learns_from_the_fewest_labels(per_class):
    truth = np.arange(300) % CLASSES
    features, labels = clusters(truth), truth[: per_class * CLASSES]
    ensemble = ClassEnsemble(Classes(), features, CANDIDATES, labels, folds_of(labels))
    assert accuracy(features, ensemble, EVERYTHING, truth) > 0.6
    assert np.isnan(held_out_probabilities(ensemble, folds_of(labels))).all() == (per_class == 1)


def ridge_ensemble(features, targets, fold_of):
    candidates = [Candidate(mix, variant) for mix in MIXES for variant in RidgeEnsemble.variants]
    return RidgeEnsemble(Tags(), features, candidates, targets, fold_of)


def test_tags_gain_from_the_pool_and_no_held_out_one_reaches_its_own_prediction():
    truth = np.arange(400) % CLASSES
    features, tags = clusters(truth), np.float32([[1, 0], [1, 1], [0, 1], [0, 0]])[truth]
    fold_of, targets = np.arange(15) % 5, tags[:15].copy()
    targets[[0, 6], [0, 1]] = np.nan
    ensemble = ridge_ensemble(features, targets, fold_of)
    alone = np.array([not candidate.variant.uses_pool for candidate in ensemble.candidates])
    without, with_pool = (
        average_precision_score(tags, ensemble.head(ensemble.blend(allowed))(features.vectors))
        for allowed in (alone, True)
    )
    assert with_pool > without > 0.8
    changed = ridge_ensemble(
        features, np.where(fold_of[:, None] == 2, 1 - targets, targets), fold_of
    )
    (first, its_blend), (second, other_blend) = ensemble.held_out()[2], changed.held_out()[2]
    np.testing.assert_array_equal(first, second)
    assert its_blend.learned == other_blend.learned


@pytest.mark.parametrize("are_sides_classes", [False, True])
def test_mirror_images_are_left_out_if_left_and_right_are_classes(are_sides_classes):
    x = np.random.default_rng(0).normal(size=(200, 2)).astype(np.float32)
    classes = np.uint8(x[:, 0 if are_sides_classes else 1] > 0)
    views = [Pixels(x, classes), Pixels(x * np.float32([-1, 1]), classes)] * 2
    assert _survives_mirroring(linear_head(views[0], 2), views, 2) != are_sides_classes
