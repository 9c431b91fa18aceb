"""Goodfellow et al., "Generative Adversarial Nets", NeurIPS 2014, on the networks of DCGAN
(Radford, Metz and Chintala, ICLR 2016) or SN-GAN (Miyato et al., ICLR 2018).

With g = G(z), and R and F the losses for calling something real and fake:
L_D = R(x) + F(g), and in the non-saturating game L_G = R(g). `losses/adversarial.py` has all three.
"""

from typing import Any

from ssl_trainers.core.method.batch import Batch, Montage, Outcome
from ssl_trainers.losses.adversarial import discriminator_losses, generator_loss
from ssl_trainers.trainers.gan.base import GRID, Adversarial, GANConfig
from ssl_trainers.trainers.shared import discriminator_scalars

GENERATOR_TAG = "losses/generator_fake_loss"


class GAN(Adversarial[GANConfig]):
    """Generate images that a discriminator takes for real ones."""

    def compute_losses(self, batch: Batch) -> Outcome:
        return plain_game(self, batch)


def plain_game(gan: Adversarial[Any], batch: Batch) -> Outcome:
    random, y, kind = batch.random, batch.labels, gan.config.loss
    g = gan.generate(gan.latents(batch), training=True)
    on_fake = gan.D(gan.augmented(g, random), y, real=False)
    fooling = generator_loss(on_fake, kind)
    if batch.phase == "generator":
        return Outcome({"generator": fooling}, {GENERATOR_TAG: fooling})

    x = gan.real_images(batch)
    on_real = gan.D(gan.augmented(x, random), y, real=True)
    real, fake = discriminator_losses(on_real, on_fake, kind)
    return Outcome(
        {"discriminator": real + fake, "generator": fooling},
        discriminator_scalars(real, fake) | {GENERATOR_TAG: fooling},
        {"imgs/train": Montage(x, *GRID), "imgs/fake": Montage(g, *GRID)},
        {"real_scores": on_real, "fake_scores": on_fake},
    )
