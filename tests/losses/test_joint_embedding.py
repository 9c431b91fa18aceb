"""Each loss against loops over its paper's formula."""

from itertools import combinations, permutations

import numpy as np
import pytest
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
    assert numpy(losses.spread(z)) == pytest.approx(0, abs=1e-6)
    assert numpy(losses.views_match(z)).mean() == 1 / 8  # chance


def test_views_match():
    z = np.eye(4, dtype=np.float32)[[[0, 0], [1, 2], [2, 1], [3, 3]]]
    assert numpy(losses.views_match(tensor(z))).tolist() == [1, 0, 0, 1]
