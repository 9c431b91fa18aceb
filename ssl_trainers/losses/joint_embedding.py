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


def byol_loss(predictions: Tensor, targets: Tensor) -> Tensor:
    """Return the mean of 2 − 2·cos(q, z′), from each view's prediction to the others' targets.

    Both are float32 [B, views, D]. The paper's loss, a sum over two views, is twice this.
    """
    return 2 - 2 * _mean_across_views(unit_length(predictions), unit_length(targets))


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
    others = 1 - np.eye(a.shape[1], b.shape[1], dtype=np.float32)
    products = ops.mean(ops.matmul(a, ops.swapaxes(b, 1, 2)), axis=0)
    return ops.sum(products * (others / others.sum()))
