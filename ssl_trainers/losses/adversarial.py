"""These losses train generative adversarial networks."""

from typing import Literal, get_args

from ssl_trainers.utils.deferred import Tensor, ops
from ssl_trainers.utils.errors import UserError

GANLoss = Literal["non-saturating", "minimax", "hinge"]


def discriminator_losses(
    real_scores: Tensor, fake_scores: Tensor, kind: GANLoss = "hinge"
) -> tuple[Tensor, Tensor]:
    """Return the mean losses on real and on generated images; a discriminator descends their sum.

    Scores are logits of any shape, and high for what the discriminator takes to be real.
    """
    real, fake = ops.cast(real_scores, "float32"), ops.cast(fake_scores, "float32")
    if _checked(kind) == "hinge":
        return ops.mean(ops.relu(1 - real)), ops.mean(ops.relu(1 + fake))
    return ops.mean(ops.softplus(-real)), ops.mean(ops.softplus(fake))


def generator_loss(fake_scores: Tensor, kind: GANLoss = "hinge") -> Tensor:
    """Return the mean loss of a generator, from the discriminator's logits for its images."""
    fake = ops.cast(fake_scores, "float32")
    if _checked(kind) == "non-saturating":
        return ops.mean(ops.softplus(-fake))
    return -ops.mean(fake if kind == "hinge" else ops.softplus(fake))


def _checked(kind: GANLoss) -> GANLoss:
    if kind not in get_args(GANLoss):
        raise UserError(f"Unknown GAN loss {kind!r}. Choose from {', '.join(get_args(GANLoss))}.")
    return kind
