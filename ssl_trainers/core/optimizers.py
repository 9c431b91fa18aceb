"""Update rules, as pure functions of a gradient and the rule's memory of it (its slots)."""

import math
from dataclasses import dataclass
from typing import Protocol

from ssl_trainers.deferred import Tensor, ops


class Optimizer(Protocol):
    @property
    def learning_rate(self) -> float: ...

    @property
    def slots(self) -> tuple[str, ...]:
        """What is remembered per weight. Each starts at zero, in the weight's shape."""

    def update(
        self, gradient: Tensor, slots: list[Tensor], rate: Tensor, count: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """What to subtract from the weight, and the new slots. `count` starts at one."""


@dataclass(frozen=True)
class SGD:
    """The rate stays outside the velocity, so a change of rate takes effect at once."""

    learning_rate: float
    momentum: float = 0.0
    nesterov: bool = False

    @property
    def slots(self) -> tuple[str, ...]:
        return ("velocity",) if self.momentum else ()

    def update(
        self, gradient: Tensor, slots: list[Tensor], rate: Tensor, count: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        if not self.momentum:
            return rate * gradient, []
        velocity = self.momentum * slots[0] + gradient
        direction = gradient + self.momentum * velocity if self.nesterov else velocity
        return rate * direction, [velocity]


@dataclass(frozen=True)
class Adam:
    """With a part's decoupled weight decay, this is AdamW."""

    learning_rate: float
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8

    slots = ("mean", "mean_square")

    def update(
        self, gradient: Tensor, slots: list[Tensor], rate: Tensor, count: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        mean = self.beta1 * slots[0] + (1 - self.beta1) * gradient
        mean_square = self.beta2 * slots[1] + (1 - self.beta2) * ops.square(gradient)
        # Both bias corrections go into scalars, which spares two passes over the weights.
        root = ops.sqrt(_filled(self.beta2, count))
        size = rate * root / _filled(self.beta1, count)
        return size * mean / (ops.sqrt(mean_square) + self.epsilon * root), [mean, mean_square]


def _filled(beta: float, count: Tensor) -> Tensor:
    """1 − βⁿ, without the cancellation that float32 suffers for β near one."""
    return -ops.expm1(count * math.log(beta)) if beta else ops.ones_like(count)
