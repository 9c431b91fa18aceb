"""Jenni and Favaro, "On Stabilizing Generative Adversarial Training with Noise", CVPR 2019.

The discriminator sees each image clean and with learned noise ε = N(z). That widens the supports of
both distributions, and leaves the optimum where it was.

    L_D = ½[R(x) + R(x+ε)] + ½[F(g) + F(g+ε)]
    L_G = ½[R(g) + R(g+ε)]
    L_N = −½[R(x+ε) + F(g+ε)] + λ·mean(ε²)
"""

from typing import Any

from ssl_trainers import models
from ssl_trainers.core.config.settings import setting
from ssl_trainers.core.method.batch import Batch, Montage, Outcome
from ssl_trainers.core.method.parts import Part
from ssl_trainers.losses.adversarial import discriminator_losses, generator_loss
from ssl_trainers.trainers.gan.base import GRID, Adversarial, GANConfig
from ssl_trainers.trainers.gan.gan import GENERATOR_TAG
from ssl_trainers.trainers.shared import discriminator_scalars
from ssl_trainers.utils.deferred import Tensor, ops

LARGEST_NOISE = 2.0  # from black to white


class DFGANConfig(GANConfig):
    noise_penalty: float = setting(1.0, "λ, the price of the noise's mean square", at_least=0)
    noise_width: float = setting(0.0625, "multiplies the noise generator's channels", above=0)
    independent_noise: bool = setting(False, "draw another z for the noise than for the image")


class DFGAN(Adversarial[DFGANConfig]):
    """A GAN that is steadied by learned noise on real and generated images."""

    def build_model(self) -> list[Part]:
        self.N = noise_generator(self)
        return [*super().build_model(), self.opposing_part("noise", self.N)]

    def compute_losses(self, batch: Batch) -> Outcome:
        return noisy_game(self, self.N, batch)


def noise_generator(gan: Adversarial[Any]) -> Any:
    return models.generator("noise", gan.config.latent_size, gan.shape, gan.config.noise_width)


def noisy_game(gan: Adversarial[Any], noise: Any, batch: Batch) -> Outcome:
    config, random = gan.config, batch.random
    z = gan.latents(batch)
    g = gan.generate(z, training=True)
    noise_z = gan.latents(batch) if config.independent_noise else z
    epsilon = LARGEST_NOISE * noise(noise_z[:, : config.latent_size], training=True)
    y = ops.tile(batch.labels, [2]) if config.conditional else None

    # A loss on both halves at once is the mean of the losses on each.
    fakes = _noisy_then_clean(gan.augmented(g, random), epsilon)
    on_fake = gan.D(fakes, y, real=False)
    fooling = generator_loss(on_fake, config.loss)
    if batch.phase == "generator":
        return Outcome({"generator": fooling}, {GENERATOR_TAG: fooling})

    x = gan.real_images(batch)
    reals = _noisy_then_clean(gan.augmented(x, random), epsilon)
    on_real = gan.D(reals, y, real=True)
    real, fake = discriminator_losses(on_real, on_fake, config.loss)
    count = x.shape[0]
    noisy_real, noisy_fake = discriminator_losses(on_real[:count], on_fake[:count], config.loss)
    for_noise = {
        "losses/noise_real_loss": -noisy_real / 2,
        "losses/noise_fake_loss": -noisy_fake / 2,
        "losses/mse_eps_loss": config.noise_penalty * ops.mean(ops.square(epsilon)),
    }
    shown = {"train": x, "fake": g, "train_noisy": reals[:count], "fake_noisy": fakes[:count]}
    return Outcome(
        {"discriminator": real + fake, "noise": sum(for_noise.values()), "generator": fooling},
        discriminator_scalars(real, fake) | for_noise | {GENERATOR_TAG: fooling},
        {f"imgs/{name}": Montage(images, *GRID) for name, images in shown.items()},
        {"real_scores": on_real, "fake_scores": on_fake, "noise": epsilon},
    )


def _noisy_then_clean(images: Tensor, epsilon: Tensor) -> Tensor:
    """Join both in one batch, so that they share their batch-norm statistics."""
    return ops.concatenate([images + epsilon, images])
