"""Losses on a discriminator's scores, which are high for what it takes to be real."""

from ssl_trainers.deferred import Tensor, ops


def hinge_real(scores: Tensor) -> Tensor:
    return ops.mean(ops.relu(1 - ops.cast(scores, "float32")))


def hinge_fake(scores: Tensor) -> Tensor:
    return ops.mean(ops.relu(1 + ops.cast(scores, "float32")))
