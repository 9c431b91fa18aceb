"""These functions give the losses and the accuracy of classifiers."""

from collections.abc import Callable, Sequence

import numpy as np

from ssl_trainers.utils.deferred import Tensor, ops


def balancing_weights(counts: Sequence[int] | np.ndarray) -> np.ndarray:
    """Return a weight per class, so that classes weigh alike and the mean example weighs one."""
    counts = np.asarray(counts)
    return (counts.sum() / np.count_nonzero(counts) / counts.clip(1)).astype(np.float32)


def cross_entropy(logits: Tensor, labels: Tensor, weights: np.ndarray | None = None) -> Tensor:
    """Return the mean softmax cross-entropy of logits [B, classes] and whole-number labels [B].

    `weights` [classes] multiply each class's examples. An example labelled -1 counts as zero.
    """
    log_probabilities = ops.log_softmax(ops.cast(logits, "float32"))
    if weights is not None:
        log_probabilities *= weights
    return -ops.mean(ops.sum(log_probabilities * ops.one_hot(labels, logits.shape[-1]), axis=-1))


def sigmoid_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """Return the mean over all values. The `targets` have the shape of `logits`."""
    logits = ops.cast(logits, "float32")
    return ops.mean(ops.softplus(logits) - targets * logits)


def mean_where_known(loss: Callable[[Tensor], Tensor], targets: Tensor) -> Tensor:
    """Return the mean of `loss(targets)`, in which a target of NaN counts as no loss.

    The divisor is the number of all targets, so the mean over towers is that of the whole batch.
    """
    is_known = ops.logical_not(ops.isnan(targets))
    return ops.mean(ops.cast(is_known, "float32") * loss(ops.where(is_known, targets, 0.0)))


def correct(logits: Tensor, labels: Tensor) -> Tensor:
    """Return [B], with one where the largest logit is the label's, else zero."""
    return ops.cast(ops.equal(ops.argmax(logits, axis=-1), labels), "float32")
