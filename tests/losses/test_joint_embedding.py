"""Each loss against loops over its paper's formula."""

from itertools import combinations, permutations

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import log_softmax, softmax

from ssl_trainers.losses import joint_embedding as losses
from ssl_trainers.losses.reconstruction import masked_squared_error
from tests.helpers import numpy, tensor

SHAPES = [(5, 2, 7), (6, 3, 4), (2, 4, 3)]  # images, views, dimensions


def draw(shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def cosine(a, b):
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


@pytest.mark.parametrize("shape", SHAPES)
def test_nt_xent(shape):
    z, (count, views, _) = draw(shape), shape
    terms = []
    for image in range(count):
        for view, partner in permutations(range(views), 2):
            others = [z[place] for place in np.ndindex(count, views) if place != (image, view)]
            total = sum(np.exp(cosine(z[image, view], other) / 0.2) for other in others)
            terms.append(-np.log(np.exp(cosine(z[image, view], z[image, partner]) / 0.2) / total))
    assert numpy(losses.nt_xent_loss(tensor(z), 0.2)) == pytest.approx(np.mean(terms), rel=1e-5)


@pytest.mark.parametrize("shape", SHAPES)
def test_normalised_squared_error(shape):
    q, z = draw(shape), draw(shape, 1)
    terms = [
        np.sum((q[n, v] / np.linalg.norm(q[n, v]) - z[n, w] / np.linalg.norm(z[n, w])) ** 2)
        for n in range(shape[0])
        for v, w in permutations(range(shape[1]), 2)
    ]
    found = losses.byol_loss(tensor(q), tensor(z))
    assert numpy(found) == pytest.approx(np.mean(terms), rel=1e-5)


@pytest.mark.parametrize("shape", SHAPES)
def test_vicreg_terms(shape):
    z = draw(shape)

    def variance(view):
        return np.mean(np.maximum(0, 1 - np.sqrt(view.var(axis=0, ddof=1) + 1e-4)))

    def covariance(view):
        matrix = np.cov(view.T)
        return sum(matrix[pair] ** 2 for pair in permutations(range(len(matrix)), 2)) / len(matrix)

    terms = [
        [np.mean((a - b) ** 2), (variance(a) + variance(b)) / 2, covariance(a) + covariance(b)]
        for a, b in combinations(z.swapaxes(0, 1), 2)
    ]
    found = [numpy(term) for term in losses.vicreg_terms(tensor(z))]
    np.testing.assert_allclose(found, np.mean(terms, axis=0), rtol=1e-4)


@pytest.mark.parametrize("student_views", [2, 5])
def test_distillation_skips_the_view_that_the_teacher_saw(student_views):
    s, p = draw((4, student_views, 6)), softmax(draw((4, 2, 6), 1), axis=-1)
    terms = [
        -p[n, seen] @ log_softmax(s[n, view])
        for n, view, seen in np.ndindex(4, student_views, 2)
        if view != seen
    ]
    found = losses.dino_loss(tensor(s), tensor(p))
    assert numpy(found) == pytest.approx(np.mean(terms), rel=1e-5)


@pytest.mark.parametrize("shape", SHAPES)
def test_barlow_terms(shape):
    z, size = draw(shape), shape[2]
    terms = []
    for pair in combinations(z.swapaxes(0, 1), 2):
        a, b = ((view - view.mean(axis=0)) / np.sqrt(view.var(axis=0) + 1e-5) for view in pair)
        c = a.T @ b / len(a)
        redundancy = sum(c[i, j] ** 2 for i, j in permutations(range(size), 2))
        terms.append([sum((1 - c[i, i]) ** 2 for i in range(size)), redundancy])
    found = [numpy(term) for term in losses.barlow_terms(tensor(z))]
    np.testing.assert_allclose(found, np.mean(terms, axis=0), rtol=1e-4)


@pytest.mark.parametrize("shape", SHAPES)
def test_simsiam_and_moco(shape):
    q, k = draw(shape), draw(shape, 1)
    cosines, contrasts = [], []
    for n in range(shape[0]):
        for v, w in permutations(range(shape[1]), 2):
            cosines.append(cosine(q[n, v], k[n, w]))
            contrasts.append(-log_softmax([cosine(q[n, v], key) / 0.2 for key in k[:, w]])[n])
    q, k = tensor(q), tensor(k)
    assert numpy(losses.simsiam_loss(q, k)) == pytest.approx(-np.mean(cosines), abs=1e-6)
    assert numpy(losses.info_nce_loss(q, k, 0.2)) == pytest.approx(np.mean(contrasts), rel=1e-5)


def slow_codes(scores, epsilon, iterations):
    """Scale one view's [B, K] by turns, in float64."""
    q = np.exp(scores.astype(np.float64) / epsilon)
    for _ in range(iterations):
        q /= q.sum(axis=0) * q.shape[1]
        q /= q.sum(axis=1, keepdims=True) * len(q)
    return q * len(q)


@pytest.mark.parametrize("epsilon", [0.05, 0.005])  # The second overflows float32's exp.
@pytest.mark.parametrize(("views", "coded"), [(2, 2), (5, 2), (3, 3)])
def test_swav_swaps_the_codes(views, coded, epsilon):
    scores = np.tanh(draw((6, views, 4)))
    q = [slow_codes(scores[:, view], epsilon, 3) for view in range(coded)]
    terms = [
        -q[w][n] @ log_softmax(scores[n, v] / 0.1)
        for n, v, w in np.ndindex(6, views, coded)
        if v != w
    ]
    codes = losses.sinkhorn(tensor(scores[:, :coded]), epsilon, 3)
    np.testing.assert_allclose(numpy(codes), np.stack(q, axis=1), atol=1e-4)
    found = losses.swav_loss(tensor(scores), codes, 0.1)
    assert numpy(found) == pytest.approx(np.mean(terms), rel=1e-4)


def test_codes_share_the_counted_images_equally():
    scores, counted = np.tanh(draw((12, 2, 4))), np.float32(np.arange(12) < 8)
    codes = numpy(losses.sinkhorn(tensor(scores), 0.5, 30, tensor(counted)))
    np.testing.assert_allclose(codes.sum(axis=2), 1, atol=1e-5)
    np.testing.assert_allclose(codes[:8].sum(axis=0), 8 / 4, atol=1e-3)


def test_ijepa_compares_the_counted_tokens_with_normed_targets():
    predicted, targets = draw((3, 2, 4, 5)), 3 + 2 * draw((3, 2, 4, 5), 1)
    counted = draw((3, 2, 4), 2) < 0.5
    counted[2] = False

    def error(token, target):
        gaps = np.abs(token - (target - target.mean()) / np.sqrt(target.var() + 1e-5))
        return np.mean([gap**2 / 2 if gap < 1 else gap - 0.5 for gap in gaps])

    expected = [
        np.mean(list(map(error, predicted[n][counted[n]], targets[n][counted[n]]))) for n in (0, 1)
    ]
    found = losses.ijepa_loss(*map(tensor, (predicted, targets, np.float32(counted))))
    np.testing.assert_allclose(numpy(found), [*expected, 0], rtol=1e-5)


STOPPED = {
    "simsiam": losses.simsiam_loss,
    "moco": lambda q, k: losses.info_nce_loss(q, k, 0.2),
    "swav": lambda s, t: losses.swav_loss(s, losses.sinkhorn(t, 0.5, 3), 0.1),
    "ijepa": lambda p, t: losses.ijepa_loss(p[None], t[None], tf.ones((1, 5, 2))),
}


@pytest.mark.parametrize("method", STOPPED)
def test_targets_get_no_gradient(method):
    inputs = [tf.constant(draw((5, 2, 7), seed)) for seed in (0, 1)]
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        loss = STOPPED[method](*inputs)
    of_predictions, of_targets = tape.gradient(loss, inputs)
    assert numpy(of_predictions).all()
    assert of_targets is None


def test_only_hidden_patches_count():
    predicted, target = draw((3, 2, 4, 5)), draw((3, 2, 4, 5), 1)
    hidden = draw((3, 2, 4), 2) < 0.5
    expected = [np.mean((p - t)[h] ** 2) for p, t, h in zip(predicted, target, hidden, strict=True)]
    found = masked_squared_error(*map(tensor, (predicted, target, hidden.astype(np.float32))))
    np.testing.assert_allclose(numpy(found), expected, rtol=1e-5)


@pytest.mark.parametrize("value", [0, 3])
def test_collapsed_embeddings_give_finite_losses_and_no_spread(value):
    z = tensor(np.full((8, 2, 4), value, np.float32))
    assert numpy(losses.nt_xent_loss(z, 0.1)) == pytest.approx(np.log(15), rel=1e-4)
    assert [numpy(term) for term in losses.vicreg_terms(z)] == pytest.approx([0, 0.99, 0], abs=1e-6)
    assert [numpy(term) for term in losses.barlow_terms(z)] == [4, 0]
    assert numpy(losses.info_nce_loss(z, z, 0.1)) == pytest.approx(np.log(8), rel=1e-4)
    np.testing.assert_allclose(numpy(losses.sinkhorn(z, 0.05, 3)), 1 / 4, rtol=1e-4)
    assert numpy(losses.spread(z)) == pytest.approx(0, abs=1e-6)
    assert numpy(losses.views_match(z)).mean() == 1 / 8  # chance


def test_views_match():
    z = np.eye(4, dtype=np.float32)[[[0, 0], [1, 2], [2, 1], [3, 3]]]
    assert numpy(losses.views_match(tensor(z))).tolist() == [1, 0, 0, 1]
