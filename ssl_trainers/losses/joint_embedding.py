"""These losses take float32 embeddings [B, V, D] of V views of each of B images.

The papers have two views. With more, each loss is the mean over all pairs of them.
"""

from typing import NamedTuple

import numpy as np

from ssl_trainers.losses.distances import unit_length
from ssl_trainers.utils.deferred import Tensor, ops

_EXCLUDED = -1e9  # a logit that softmax ignores


class VICRegTerms(NamedTuple):
    invariance: Tensor
    variance: Tensor
    covariance: Tensor


class BarlowTerms(NamedTuple):
    invariance: Tensor
    redundancy: Tensor


def nt_xent_loss(z: Tensor, temperature: float) -> Tensor:
    """Return SimCLR's loss for float32 embeddings [B, views, D] of any length.

    It is the mean of −log softmax(cos(z_i, z_k)/τ) at the other views of z_i's image, among k ≠ i.
    """
    count, views, _ = z.shape
    z = unit_length(z)
    rows = ops.reshape(z, (count * views, -1))
    logits = ops.matmul(rows, ops.transpose(rows) / temperature)
    logits += _EXCLUDED * ops.eye(count * views)
    return ops.mean(ops.logsumexp(logits, axis=1)) - _mean_across_views(z, z) / temperature


def info_nce_loss(queries: Tensor, keys: Tensor, temperature: float) -> Tensor:
    """Return MoCo's loss, whose keys get no gradient. Both arguments are float32 [B, views, D].

    It is the mean of −log softmax(cos(q, k)/τ) at the query's image, among the B keys of one
    other view.
    """
    count, views, size = queries.shape
    q, k = unit_length(queries) / temperature, ops.stop_gradient(unit_length(keys))
    by_view = ops.reshape(ops.swapaxes(k, 0, 1), (-1, size))
    logits = ops.matmul(ops.reshape(q, (-1, size)), ops.transpose(by_view))
    totals = ops.logsumexp(ops.reshape(logits, (count, views, views, count)), axis=-1)
    return _mean_over_pairs(ops.mean(totals, axis=0)) - _mean_across_views(q, k)


def byol_loss(predictions: Tensor, targets: Tensor) -> Tensor:
    """Return the mean of 2 − 2·cos(q, z′), from each view's prediction to the others' targets.

    Both are float32 [B, views, D]. The paper's loss, a sum over two views, is twice this.
    """
    return 2 - 2 * _mean_across_views(unit_length(predictions), unit_length(targets))


def simsiam_loss(predictions: Tensor, z: Tensor) -> Tensor:
    """Return the mean of −cos(p, stopgrad(z)), from each view's prediction to the others' z."""
    return -_mean_across_views(unit_length(predictions), ops.stop_gradient(unit_length(z)))


def barlow_terms(z: Tensor, epsilon: float = 1e-5) -> BarlowTerms:
    """Return Σᵢ (1 − Cᵢᵢ)² and Σᵢ Σⱼ≠ᵢ Cᵢⱼ², where C correlates two views' dimensions."""
    count, views, _ = z.shape
    centred = z - ops.mean(z, axis=0)
    z = centred * ops.rsqrt(count * (ops.mean(ops.square(centred), axis=0) + epsilon))
    by_dimension, by_view = ops.transpose(z, (2, 1, 0)), ops.swapaxes(z, 0, 1)
    diagonals = ops.matmul(by_dimension, ops.swapaxes(by_dimension, 1, 2))  # [D, V, V]
    # The squares of C = AᵀB add up to ⟨AAᵀ, BBᵀ⟩, which needs no D×D matrix for each pair.
    grams = ops.reshape(ops.matmul(by_view, ops.swapaxes(by_view, 1, 2)), (views, -1))
    squares = ops.matmul(grams, ops.transpose(grams))
    return BarlowTerms(
        _mean_over_pairs(ops.sum(ops.square(1 - diagonals), axis=0)),
        _mean_over_pairs(squares - ops.sum(ops.square(diagonals), axis=0)),
    )


def vicreg_terms(z: Tensor, epsilon: float = 1e-4) -> VICRegTerms:
    """Return the invariance, variance and covariance terms of float32 embeddings [B, views, D].

    As in the authors' code, the variance is a mean over two views, and the covariance their sum.
    """
    count, views, dimensions = z.shape
    apart = z - ops.mean(z, axis=1, keepdims=True)
    invariance = 2 * views / (views - 1) * ops.mean(ops.square(apart))
    centred = ops.swapaxes(z - ops.mean(z, axis=0), 0, 1) / max(count - 1, 1) ** 0.5  # [V, B, D]
    variances = ops.sum(ops.square(centred), axis=1)
    variance = ops.mean(ops.relu(1 - ops.sqrt(variances + epsilon)))
    # ZᵀZ and ZZᵀ have the same sum of squares, so the smaller serves.
    factors = centred, ops.swapaxes(centred, 1, 2)
    product = ops.matmul(*(factors if count < dimensions else factors[::-1]))
    off_diagonal = ops.sum(ops.square(product)) - ops.sum(ops.square(variances))
    return VICRegTerms(invariance, variance, 2 * off_diagonal / (views * dimensions))


def dino_loss(student_logits: Tensor, teacher_probabilities: Tensor) -> Tensor:
    """Return the mean cross-entropy from each of the teacher's views to the student's others.

    The logits [B, views, K] are already divided by their temperature. The probabilities are
    [B, fewer or as many views, K], and belong to the first of the student's views.
    """
    return -_mean_across_views(ops.log_softmax(student_logits), teacher_probabilities)


def sinkhorn(
    scores: Tensor, epsilon: float, iterations: int, counted: Tensor | None = None
) -> Tensor:
    """Return SwAV's codes for cosines [B, views, K]. They carry no gradient.

    Each code adds up to one, and within a view the K prototypes get nearly equal shares of the
    images. Only images with a one in `counted` [B] affect those shares.
    """
    log_q = ops.stop_gradient(scores) / epsilon  # Logarithms cannot overflow at a small ε.
    ignored = 0.0 if counted is None else _EXCLUDED * (1 - counted[:, None, None])
    for _ in range(iterations):
        log_q = ops.log_softmax(log_q - ops.logsumexp(log_q + ignored, axis=0, keepdims=True))
    return ops.exp(log_q)


def swav_loss(scores: Tensor, codes: Tensor, temperature: float) -> Tensor:
    """Return the mean cross-entropy from each view's code to softmax(scores/τ) of the others.

    The codes [B, fewer or as many views, K] belong to the first views of `scores` [B, views, K].
    """
    return dino_loss(scores / temperature, codes)


def ijepa_loss(predicted: Tensor, targets: Tensor, counted: Tensor) -> Tensor:
    """Return [B], the smooth L1 distance to the layer-normed targets, which get no gradient.

    The tokens are [B, blocks, T, D], and the mean is over those with a one in `counted`
    [B, blocks, T]. The paper writes a squared distance; this is the loss of its authors' code.
    """
    centred = targets - ops.mean(targets, axis=-1, keepdims=True)
    normed = centred * ops.rsqrt(ops.mean(ops.square(centred), axis=-1, keepdims=True) + 1e-5)
    distances = ops.abs(predicted - ops.stop_gradient(normed))
    near = ops.minimum(distances, 1.0)
    errors = ops.mean(near * (distances - near / 2), axis=-1)
    return ops.sum(errors * counted, axis=(1, 2)) / ops.maximum(ops.sum(counted, axis=(1, 2)), 1.0)


def views_match(z: Tensor) -> Tensor:
    """Return [B], with one where the second view nearest to an image's first is its own."""
    first, second = ops.unstack(unit_length(z), axis=1)[:2]
    nearest = ops.argmax(ops.matmul(first, ops.transpose(second)), axis=1)
    return ops.cast(ops.equal(nearest, ops.arange(z.shape[0])), "float32")


def spread(z: Tensor) -> Tensor:
    """Return the RMS distance of the unit vectors from their mean, which is 0 in a collapse."""
    z = unit_length(z)
    return ops.sqrt(ops.mean(ops.sum(ops.square(z - ops.mean(z, axis=0)), axis=-1)))


def _mean_across_views(a: Tensor, b: Tensor) -> Tensor:
    """Average a_v · b_w over the images and all v ≠ w."""
    return _mean_over_pairs(ops.mean(ops.matmul(a, ops.swapaxes(b, 1, 2)), axis=0))


def _mean_over_pairs(values: Tensor) -> Tensor:
    """Average a matrix with a value for each pair of views, without its diagonal."""
    others = 1 - np.eye(*values.shape, dtype=np.float32)
    return ops.sum(values * (others / others.sum()))
