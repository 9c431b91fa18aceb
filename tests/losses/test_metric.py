"""Each loss against loops that follow its definition."""

import itertools
import math

import numpy as np
import pytest
import tensorflow as tf
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, softmax

from ssl_trainers.losses import mining
from ssl_trainers.losses.distances import Pairs, distances
from ssl_trainers.trainers.metric.config import MetricConfig
from ssl_trainers.trainers.metric.objective import Objective
from tests.helpers import numpy, tensor

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(0, 0.5, (16, 5)).astype(np.float32)
IDS = np.repeat([3, 0, 7, 3], 4)  # one identity comes up twice, as when there are too few
TRIPLET_LOSSES = [
    "batch_hard",
    "batch_all",
    "weighted_triplet",
    "batch_sample",
    "semi_hard_triplet",
]
OTHERS = ["random_semi_hard", "lifted_loss", "contrastive_loss", "npairs_loss", "angular_loss"]


def noise_for(count, seed=0):
    return np.random.default_rng(seed).uniform(1e-6, 1 - 1e-6, (count, count)).astype(np.float32)


def judged(x, ids, step=0, seed=0, **settings):
    config = MetricConfig.parse({"batch_size": len(ids), "loss": "batch_hard", **settings})
    objective = Objective(config, 1, len(ids))
    inputs = x, np.int32(ids), noise_for(len(ids), seed), np.float32(step)
    return objective(*map(tensor, inputs))


def loss_of(x, ids, **settings):
    return float(numpy(judged(x, ids, **settings).loss))


def sides(d, ids, a):
    return d[a, (ids == ids[a]) & (np.arange(len(ids)) != a)], d[a, ids != ids[a]]


def slow_differences(loss, d, ids):
    for a in range(len(ids)):
        positives, negatives = sides(d, ids, a)
        if loss == "batch_hard":
            yield positives.max() - negatives.min()
        elif loss == "weighted_triplet":
            yield softmax(positives) @ positives - softmax(-negatives) @ negatives
        elif loss == "batch_all":
            yield from (p - n for p in positives for n in negatives)
        else:
            for p in positives:
                yield p - min(negatives[negatives > p], default=negatives.max())


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cityblock", "cosine"])
@pytest.mark.parametrize("margin", [0.3, "soft", "none"])
@pytest.mark.parametrize("loss", [name for name in TRIPLET_LOSSES if name != "batch_sample"])
def test_distance_mining_and_margin_combine_freely(loss, margin, metric):
    z = np.array(list(slow_differences(loss, cdist(X, X, metric), IDS)))
    terms = {"soft": np.log1p(np.exp(z)), "none": z, 0.3: np.maximum(z + 0.3, 0)}[margin]
    found = judged(X, IDS, loss=loss, margin=margin, metric=metric)
    assert numpy(found.loss) == pytest.approx(terms.mean(), abs=1e-5)
    assert numpy(found.scalars["active_count"]) == np.sum(terms > 1e-5)


def test_batch_hard_on_a_line():
    x, ids = np.float32([[0], [1], [3], [5]]), [0, 0, 1, 1]
    found = judged(x, ids, margin=1.5, batch_k=2)
    np.testing.assert_allclose(numpy(found.by_row), [0, 0.5, 1.5, 0], atol=1e-6)
    assert loss_of(x, ids, margin=1.5, batch_k=2, only_active=True) == pytest.approx(1)
    assert numpy(found.scalars["batch_top1"]) == 0.75  # the tie at 3 counts against


@pytest.mark.parametrize("loss", ["weighted_triplet", "batch_sample", "batch_soft"])
def test_a_low_temperature_gives_the_hardest(loss):
    assert loss_of(X, IDS, loss=loss, temperature=1e-5) == pytest.approx(loss_of(X, IDS), abs=1e-4)


def test_sampling_follows_the_weights():
    pairs = Pairs.of(distances(tensor(3 * X), "euclidean"), tensor(IDS))
    drawn = [numpy(mining.sampled(pairs, 1, tensor(noise_for(16, s))).values) for s in range(300)]
    expected = numpy(mining.weighted(pairs, 1).values)
    assert np.abs(np.mean(drawn, axis=0) - expected).max() < 0.25 < np.std(drawn, axis=0).min()


def test_random_semi_hard_draws_evenly_among_those_within_the_margin():
    x = X / np.linalg.norm(X, axis=1, keepdims=True)
    d, kept = 2 * (1 - x @ x.T), []
    for a, p in itertools.product(range(16), repeat=2):
        within = [n for n in sides(d, IDS, a)[1] if n - d[a, p] < 0.2]
        if IDS[a] == IDS[p] and within:
            kept.append(np.mean(d[a, p] - np.array(within) + 0.2))
    draws = [judged(x, IDS, seed=seed, loss="random_semi_hard") for seed in range(40)]
    assert np.mean([numpy(draw.loss) for draw in draws]) == pytest.approx(np.mean(kept), abs=0.03)
    assert numpy(draws[0].scalars["pair_rate"]) == pytest.approx(len(kept) / (64 + 16 + 16))


def test_lifted():
    d = cdist(X, X)
    terms = [
        max(0, d[i, j] + logsumexp(1 - np.append(sides(d, IDS, i)[1], sides(d, IDS, j)[1]))) ** 2
        / 2
        for i, j in itertools.combinations(range(16), 2)
        if IDS[i] == IDS[j]
    ]
    assert loss_of(X, IDS, loss="lifted_loss") == pytest.approx(np.mean(terms), rel=1e-5)


def test_contrastive():
    d = np.sqrt(cdist(X, X, "sqeuclidean") + 1e-5)
    terms = [d[s + i, s + j] ** 2 for s in (0, 8) for i, j in [(0, 1), (6, 7)]]
    terms += [max(0, 2 - d[s + i, s + j]) ** 2 for s in (0, 8) for i, j in [(4, 3), (2, 5)]]
    found = loss_of(X, IDS, loss="contrastive_loss", margin=2)
    assert found == pytest.approx(np.mean(terms), rel=1e-5)


@pytest.mark.parametrize("loss", ["npairs_loss", "angular_loss"])
def test_losses_over_pairs(loss):
    ids = np.repeat([0, 1, 2, 0, 3, 4, 5, 6], 2)
    a, p, labels, entropies = X[::2], X[1::2], ids[::2], []
    for i in range(8):
        logits = p @ a[i]
        if loss == "angular_loss":
            logits = np.array([4 * (a[i] if i == j else a[i] + p[i]) @ p[j] for j in range(8)])
        entropies.append(-np.log(softmax(logits))[labels == labels[i]].mean())
    expected = np.mean(entropies) + 5e-4 * (np.sum(a**2, 1).mean() + np.sum(p**2, 1).mean())
    assert loss_of(X, ids, loss=loss) == pytest.approx(expected, rel=1e-5)


def with_gradient(x, ids, loss):
    x = tf.constant(x)
    with tf.GradientTape() as tape:
        tape.watch(x)
        value = judged(x, ids, loss=loss).loss
    return float(value), numpy(tape.gradient(value, x, unconnected_gradients="zero"))


@pytest.mark.parametrize("loss", TRIPLET_LOSSES + OTHERS)
def test_degenerate_batches_are_finite(loss):
    value, gradient = with_gradient(np.full_like(X, 3), IDS, loss)
    assert np.isfinite([value, *gradient.ravel()]).all()
    if loss in TRIPLET_LOSSES[:4]:
        assert value == pytest.approx(0.1 if loss == "batch_all" else math.log(2))  # its margin
    for ids in (np.zeros(16), np.arange(16)):  # no negative; no positive
        value, gradient = with_gradient(X, ids, loss)
        assert np.isfinite([value, *gradient.ravel()]).all()
        if loss in [*TRIPLET_LOSSES, "lifted_loss"]:
            assert (value, np.abs(gradient).max()) == (0, 0)


def test_close_rows_far_from_the_origin_keep_their_distances():
    x = 100 + X / 100
    np.testing.assert_allclose(numpy(distances(tensor(x), "euclidean")), cdist(x, x), atol=2e-6)


def test_the_switch_comes_at_its_step():
    settings = {"later_loss": "batch_all", "switch_at": 5}
    assert loss_of(X, IDS, step=4, **settings) == loss_of(X, IDS)
    assert loss_of(X, IDS, step=5, **settings) == loss_of(X, IDS, loss="batch_all", margin="soft")


def test_precision_counts_the_nearest_others():
    nearest = np.argsort(cdist(X, X), axis=1)[:, 1:4]
    scalars = judged(X, IDS).scalars
    assert numpy(scalars["batch_prec_at_3"]) == pytest.approx(np.mean(IDS[nearest] == IDS[:, None]))
    assert numpy(scalars["batch_top1"]) == pytest.approx(np.mean(IDS[nearest[:, 0]] == IDS))
    assert numpy(judged(0 * X, IDS).scalars["batch_top1"]) == 0
