"""Losses on a discriminator's scores, which are high for what it takes to be real."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from ssl_trainers.utils.deferred import Tensor, ops

GameName = Literal["non-saturating", "minimax", "hinge"]


def logistic_real(scores: Tensor) -> Tensor:
    return ops.mean(ops.softplus(-ops.cast(scores, "float32")))


def logistic_fake(scores: Tensor) -> Tensor:
    return ops.mean(ops.softplus(ops.cast(scores, "float32")))


def hinge_real(scores: Tensor) -> Tensor:
    return ops.mean(ops.relu(1 - ops.cast(scores, "float32")))


def hinge_fake(scores: Tensor) -> Tensor:
    return ops.mean(ops.relu(1 + ops.cast(scores, "float32")))


class Game(NamedTuple):
    """The discriminator descends real(D(x)) + fake(D(g)), and the generator generator(D(g))."""

    real: Callable[[Tensor], Tensor]
    fake: Callable[[Tensor], Tensor]
    generator: Callable[[Tensor], Tensor]


GAMES: dict[GameName, Game] = {
    "non-saturating": Game(logistic_real, logistic_fake, logistic_real),
    "minimax": Game(logistic_real, logistic_fake, lambda scores: -logistic_fake(scores)),
    "hinge": Game(hinge_real, hinge_fake, lambda scores: -ops.mean(ops.cast(scores, "float32"))),
}
