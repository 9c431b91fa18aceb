"""These losses and weights let doubtful examples count less."""

import math
from collections.abc import Mapping

from ssl_trainers.utils.deferred import Tensor, ops

_FLOOR, _SOFTENING = 1e-30, 0.01  # together, they keep ω above a half


def agreement(held_out: Mapping[str, Tensor], own: Mapping[str, Tensor], mu: float) -> Tensor:
    """Return w = ⟨g₀, g⟩ / (‖g‖² + μ), over all variables as one vector."""
    along = sum(ops.sum(held_out[name] * g) for name, g in own.items())
    length = sum(ops.sum(ops.square(g)) for g in own.values())
    return along / ops.maximum(length + mu, 1e-30)


def generalised_cross_entropy(logits: Tensor, labels: Tensor, q: Tensor) -> Tensor:
    """Return (1 − p^q) / q for each example, where p is the probability of its label.

    Zhang and Sabuncu, NeurIPS 2018. Its gradient is that of cross-entropy times p^q, so labels that
    the network disbelieves count less. It tends to cross-entropy as q tends to 0.
    """
    log_p = ops.log_softmax(ops.cast(logits, "float32"))
    q = ops.maximum(q, 1e-6)
    return -ops.expm1(q * ops.sum(log_p * ops.one_hot(labels, logits.shape[-1]), axis=-1)) / q


def log_likelihood(x: Tensor, x_hat: Tensor) -> Tensor:
    """Return ℓ [B], under a normal distribution of unit variance."""
    return -(ops.sum(ops.square(x - x_hat), axis=1) + x.shape[1] * math.log(2 * math.pi)) / 2


def inlier_weights(ell: Tensor, best: Tensor) -> Tensor:
    """Return ω = (exp(ℓ − max ℓ) + 1e-30)^0.01, in a form that cannot underflow."""
    floor = math.log(_FLOOR)
    return ops.exp(_SOFTENING * (floor + ops.softplus(ell - best - floor)))
