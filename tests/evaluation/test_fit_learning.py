import numpy as np
import pytest

from ssl_trainers.datasets.labels.folds import stratified_folds
from ssl_trainers.evaluation.fit.ensemble import Candidate, Ensemble
from ssl_trainers.evaluation.fit.heads import ridge_head
from ssl_trainers.evaluation.fit.joining import JoinedFeatures

CLASSES = 4
MIXES = [{"signal": 1}, {"noise": 1}, {"signal": 1, "noise": 1}]
CANDIDATES = [Candidate(mix, evenness) for mix in MIXES for evenness in (None, 0.0, 0.8)]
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
    scores = (features.vectors - features.centre) @ ensemble.heads
    return np.mean(ensemble.blend(allowed).logits(scores).argmax(axis=1) == truth)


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
    ensemble = Ensemble(features, CANDIDATES, labels, folds_of(labels))
    alone = np.array([candidate.evenness is None for candidate in CANDIDATES])
    without, with_pool = (accuracy(features, ensemble, one, truth) for one in (alone, EVERYTHING))
    assert with_pool > without + 0.02
    assert ensemble.blend(EVERYTHING).weights[3:6].sum() < 0.05  # those on the noise


def test_no_label_of_a_fold_reaches_its_predictions():
    truth = np.arange(200) % CLASSES
    features, labels = clusters(truth), truth[:20]
    fold_of = folds_of(labels)
    changed = np.where(fold_of == 2, 0, labels)
    first, second = (
        Ensemble(features, CANDIDATES, one, fold_of).held_out_probabilities(EVERYTHING)
        for one in (labels, changed)
    )
    np.testing.assert_array_equal(first[fold_of == 2], second[fold_of == 2])
    assert np.abs(first - second)[fold_of != 2].max() > 0.01


def test_labels_that_mean_nothing_give_chance_and_little_confidence():
    features = clusters(np.arange(300) % CLASSES)
    labels = np.random.default_rng(1).permutation(np.arange(100) % CLASSES)
    ensemble = Ensemble(features, CANDIDATES, labels, folds_of(labels))
    held_out = ensemble.held_out_probabilities(EVERYTHING)
    assert np.mean(held_out.argmax(axis=1) == labels) < 0.37
    assert held_out.max(axis=1).mean() < 0.45


@pytest.mark.parametrize("per_class", [1, 2])
def test_it_learns_from_the_fewest_labels(per_class):
    truth = np.arange(300) % CLASSES
    features, labels = clusters(truth), truth[: per_class * CLASSES]
    ensemble = Ensemble(features, CANDIDATES, labels, folds_of(labels))
    assert accuracy(features, ensemble, EVERYTHING, truth) > 0.6
    assert np.isnan(ensemble.held_out_probabilities(EVERYTHING)).all() == (per_class == 1)
