"""Logits are [B, classes] and labels [B]."""

from collections.abc import Sequence

import numpy as np

from ssl_trainers.utils.deferred import Tensor, ops


def balancing_weights(counts: Sequence[int] | np.ndarray) -> np.ndarray:
    """For each class, so that those with examples weigh alike, and the mean example weighs one."""
    counts = np.asarray(counts)
    return (counts.sum() / np.count_nonzero(counts) / counts.clip(1)).astype(np.float32)


def cross_entropy(logits: Tensor, labels: Tensor, weights: np.ndarray | None = None) -> Tensor:
    """Softmax cross-entropy, mean over the batch. `weights` has one for each class."""
    log_probabilities = ops.log_softmax(ops.cast(logits, "float32"))
    if weights is not None:
        log_probabilities *= weights
    return -ops.mean(ops.sum(log_probabilities * ops.one_hot(labels, logits.shape[-1]), axis=-1))


def sigmoid_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """The mean over all values; `targets` have the shape of `logits`."""
    logits = ops.cast(logits, "float32")
    return ops.mean(ops.softplus(logits) - targets * logits)


def correct(logits: Tensor, labels: Tensor) -> Tensor:
    """[B]: one where the largest logit is the label's, else zero."""
    return ops.cast(ops.equal(ops.argmax(logits, axis=-1), labels), "float32")
