"""Goodfellow et al., "Generative Adversarial Nets", NeurIPS 2014, on the networks of DCGAN
(Radford, Metz and Chintala, ICLR 2016) or SN-GAN (Miyato et al., ICLR 2018).

With g = G(z), and R and F the losses for calling something real and fake:
L_D = R(x) + F(g), and in the non-saturating game L_G = R(g). `losses/adversarial.py` has all three.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self, TypeVar

from ssl_trainers import models
from ssl_trainers.core.config.method import Config, architecture
from ssl_trainers.core.config.settings import setting
from ssl_trainers.core.method.batch import Batch, Montage, Outcome
from ssl_trainers.core.method.data_spec import DataSpec
from ssl_trainers.core.method.parts import Part, Phase
from ssl_trainers.core.optimization.schedules import ScheduleName
from ssl_trainers.datasets.image_set import DataInfo
from ssl_trainers.evaluators.base import Evaluator
from ssl_trainers.evaluators.features import FeatureQuality
from ssl_trainers.evaluators.generation.sample_quality import SampleQuality
from ssl_trainers.losses.adversarial import GANLoss, discriminator_losses, generator_loss
from ssl_trainers.models.catalog import BackboneName
from ssl_trainers.preprocess.augment import random_mirror
from ssl_trainers.preprocess.differentiable import differentiable_augment
from ssl_trainers.preprocess.random import Random
from ssl_trainers.trainers.base import Trainer
from ssl_trainers.trainers.shared import discriminator_scalars, last_layer
from ssl_trainers.utils.deferred import Tensor
from ssl_trainers.utils.errors import UserError

GRID = 4, 16
_AUGMENTED_UP_TO = 10_000  # images


class GANConfig(Config):
    model: BackboneName = setting("dcgan", "the discriminator's backbone", plug_in=True)
    width: float = setting(0.25, "multiplies the channels of both networks", above=0)
    batch_size: int = 32
    learning_rate: float = 1e-3
    schedule: ScheduleName = "constant"
    momentum: float = 0.0
    beta2: float = 0.99
    average_weights: bool = setting(True, "sample from a moving average of the generator")
    loss: GANLoss = setting("hinge", "the game that the networks play")
    latent_size: int = setting(128, "the size of the latent vector z", at_least=1)
    generator_width: float | None = setting(
        None, "multiplies the generator's channels; by default --width", above=0
    )
    discriminator_rate: float | None = setting(
        None, "the discriminator's learning rate; by default --learning-rate", above=0
    )
    discriminator_steps: int = setting(
        1, "discriminator updates for each update of the generator", at_least=1, at_most=16
    )
    mirror: bool = setting(False, "mirror half of the real images")
    augment: bool | None = setting(
        None, f"all that the discriminator sees; by default up to {_AUGMENTED_UP_TO:,} images"
    )

    def resolved(self, data: DataInfo) -> Self:
        augment = data.count <= _AUGMENTED_UP_TO if self.augment is None else self.augment
        return super().resolved(data).replace(augment=augment)


GANConfigT = TypeVar("GANConfigT", bound=GANConfig)


class PowerOfTwoSides(DataSpec[GANConfig]):
    def default_side(self, typical: int) -> int:
        return 1 << round(math.log2(typical))


class Adversarial(Trainer[GANConfigT]):
    """This base builds a GAN's networks and lets them take turns. Subclasses write the losses."""

    data_spec_class = PowerOfTwoSides
    trial_settings: ClassVar[Mapping[str, Any]] = {"image_size": 8, "score_images": 0}

    def __init__(self, config: GANConfigT, data: DataInfo) -> None:
        super().__init__(config, data)
        if data.height.bit_count() > 1 or data.width.bit_count() > 1:
            raise UserError(
                f"A generator needs sides that are powers of two, not {data.height} by "
                f"{data.width}. Give an --image-size such as 32 or 64."
            )
        self.latent_size = config.latent_size
        self.is_spectral = architecture(config).family.has_spectral_norm
        self.shape = data.height, data.width, data.channels

    def build_model(self) -> list[Part]:
        config = self.config
        width = config.generator_width or config.width
        self.G = models.generator("generator", config.latent_size, self.shape, width)
        self.build_backbone()
        last_map = self.map_shapes(*self.shape[:2])[last_layer(config)]
        self.score = models.score_head(last_map, spectral=self.is_spectral)
        return [
            self.main_part("generator", self.G),
            self.opposing_part("discriminator", self.backbone, self.score),
        ]

    def opposing_part(self, name: str, *networks: Any) -> Part:
        rate = self.config.discriminator_rate or self.config.learning_rate
        optimizer = self.config.replace(learning_rate=rate).make_optimizer()
        return replace(self.main_part(name, *networks), optimizer=optimizer, average=False)

    def phases(self, parts: Sequence[Part]) -> list[Phase]:
        opponents = tuple(part.name for part in parts if part.name != "generator")
        turns = [Phase("discriminator", opponents)] * self.config.discriminator_steps
        return [*turns, Phase("generator", ("generator",), new_batch=False)]

    def evaluators(self) -> list[Evaluator]:
        return [SampleQuality(), FeatureQuality()]

    def generate(self, latents: Tensor, training: bool = False) -> Tensor:
        return self.G(latents, training=training)

    def D(self, images: Tensor, *, real: bool) -> Tensor:
        """Return scores [B, 1]. Call it on fakes first: the real pass saves the power iteration."""
        training = real or not self.is_spectral
        last_map = self.backbone(images, training=training)[last_layer(self.config)]
        return self.score(last_map, training=training)

    def generator_outcome(self, fake_scores: Tensor) -> Outcome:
        loss = generator_loss(fake_scores, self.config.loss)
        return Outcome({"generator": loss}, {"losses/generator_fake_loss": loss})

    def latents(self, random: Random) -> Tensor:
        return random.normal((self.config.latent_size,))

    def real_images(self, batch: Batch) -> Tensor:
        x = random_mirror(batch.images, batch.random) if self.config.mirror else batch.images
        return self.config.reorient(x, batch.random)

    def augmented(self, images: Tensor, random: Random) -> Tensor:
        if not self.config.augment:
            return images
        return differentiable_augment(images, random, self.config.varies_colour)


class GAN(Adversarial[GANConfig]):
    """Generate images that a discriminator takes for real ones."""

    def compute_losses(self, batch: Batch) -> Outcome:
        g = self.G(self.latents(batch.random), training=True)
        on_fake = self.D(self.augmented(g, batch.random), real=False)
        if batch.phase == "generator":
            return self.generator_outcome(on_fake)

        x = self.real_images(batch)
        on_real = self.D(self.augmented(x, batch.random), real=True)
        real, fake = discriminator_losses(on_real, on_fake, self.config.loss)
        return Outcome(
            {"discriminator": real + fake},
            discriminator_scalars(real, fake),
            {"imgs/train": Montage(x, *GRID), "imgs/fake": Montage(g, *GRID)},
            {"real_scores": on_real, "fake_scores": on_fake},
        )
