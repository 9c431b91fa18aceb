"""An optimizer is a pure function of a gradient and the optimizer's state (its slots)."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ssl_trainers.utils.deferred import Tensor, ops

# Of a quintic that pulls singular values from near 0 to near 1 in few steps (Jordan et al.).
_NEWTON_SCHULZ, _NEWTON_SCHULZ_STEPS = (3.4445, -4.7750, 2.0315), 4
_ADAM_STEP_SIZE = 0.2  # the usual root mean square of Adam's update, per unit of rate


class Optimizer(Protocol):
    @property
    def learning_rate(self) -> float: ...

    @property
    def slots(self) -> tuple[str, ...]:
        """Name the state that is kept per weight. Each starts at zero, in the weight's shape."""

    def update(
        self, gradient: Tensor, slots: list[Tensor], rate: Tensor, count: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """Return what to subtract from the weight, and the new slots. `count` starts at one."""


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
class LARC(SGD):
    """You, Gitman and Ginsburg's LARS (2017), clipped: no layer's rate exceeds the common one."""

    trust: float = 0.02

    def trusted(self, gradient: Tensor, weight: Tensor, rate: Tensor) -> Tensor:
        """Shorten the gradient so that a step moves a kernel by at most `trust` of its norm."""
        if gradient.ndim < 2:
            return gradient
        allowed, wanted = self.trust * _norm(weight), rate * _norm(gradient)
        return gradient * ops.where(allowed > 0, allowed / ops.maximum(wanted, allowed), 1.0)


@dataclass(frozen=True)
class Adam:
    """With a part's decoupled weight decay, this is AdamW."""

    learning_rate: float
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    # Kingma and Ba's "epsilon hat" is added before the bias correction, as in TensorFlow 1.
    epsilon_hat: bool = False

    slots = ("mean", "mean_square")

    def update(
        self, gradient: Tensor, slots: list[Tensor], rate: Tensor, count: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        mean = self.beta1 * slots[0] + (1 - self.beta1) * gradient
        mean_square = self.beta2 * slots[1] + (1 - self.beta2) * ops.square(gradient)
        # Both bias corrections go into scalars, which spares two passes over the weights.
        root = ops.sqrt(_bias_correction(self.beta2, count))
        size = rate * root / _bias_correction(self.beta1, count)
        epsilon = self.epsilon if self.epsilon_hat else self.epsilon * root
        return size * mean / (ops.sqrt(mean_square) + epsilon), [mean, mean_square]


@dataclass(frozen=True)
class Muon(Adam):
    """Jordan et al., "Muon" (2024): a kernel's momentum is made nearly orthogonal, so that its weak
    directions learn as fast as its strong ones. Vectors follow Adam, at the same rate.
    """

    def update(
        self, gradient: Tensor, slots: list[Tensor], rate: Tensor, count: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        if gradient.ndim < 2:
            return super().update(gradient, slots, rate, count)
        mean = self.beta1 * slots[0] + (1 - self.beta1) * gradient
        ahead = self.beta1 * mean + (1 - self.beta1) * gradient  # Nesterov's
        matrix = orthogonalised(ops.reshape(ahead, (-1, gradient.shape[-1])))
        size = rate * _ADAM_STEP_SIZE * math.sqrt(max(matrix.shape))
        return size * ops.reshape(matrix, gradient.shape), [mean, slots[1]]


def orthogonalised(matrix: Tensor) -> Tensor:
    """Keep the singular vectors, and bring all but the smallest singular values near one."""
    if matrix.shape[0] < matrix.shape[1]:
        return ops.transpose(orthogonalised(ops.transpose(matrix)))
    a, b, c = _NEWTON_SCHULZ
    x = matrix * (1 / (_norm(matrix) + 1e-12))
    # Each step multiplies x by a polynomial of xᵀx, so all can be taken on that smaller square.
    gram, product = ops.matmul(ops.transpose(x), x), None
    for steps_left in reversed(range(_NEWTON_SCHULZ_STEPS)):
        factor = a * np.eye(x.shape[1], dtype=np.float32) + b * gram + c * ops.matmul(gram, gram)
        product = factor if product is None else ops.matmul(product, factor)
        if steps_left:
            gram = ops.matmul(factor, ops.matmul(gram, factor))
    return ops.matmul(x, product)


def _norm(values: Tensor) -> Tensor:
    return ops.sqrt(ops.sum(ops.square(values)))


def _bias_correction(beta: float, count: Tensor) -> Tensor:
    """Return 1 − βⁿ, without the cancellation that float32 suffers for β near one."""
    return -ops.expm1(count * math.log(beta)) if beta else ops.ones_like(count)
