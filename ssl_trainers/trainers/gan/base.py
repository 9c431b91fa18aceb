"""All GANs share these settings, their turns, and the conditioning on classes.

Conditioning follows Miyato and Koyama, "cGANs with Projection Discriminator", ICLR 2018: the class
y joins the generator's latent vector, and D(x, y) = ψ(φ(x)) + ⟨vᵧ, φ(x)⟩.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from ssl_trainers import models
from ssl_trainers.core.config.method import Config, architecture
from ssl_trainers.core.config.settings import setting
from ssl_trainers.core.method.batch import Batch
from ssl_trainers.core.method.data_spec import DataSpec
from ssl_trainers.core.method.parts import Part, Phase
from ssl_trainers.core.optimization.schedules import ScheduleName
from ssl_trainers.datasets.image_set import DataInfo, ImageSet
from ssl_trainers.evaluators.base import Evaluator
from ssl_trainers.evaluators.features import FeatureQuality
from ssl_trainers.evaluators.generation.sample_quality import SampleQuality
from ssl_trainers.losses.adversarial import GANLoss
from ssl_trainers.models.catalog import BackboneName
from ssl_trainers.preprocess.augment import random_mirror
from ssl_trainers.preprocess.differentiable import differentiable_augment
from ssl_trainers.preprocess.random import Random
from ssl_trainers.trainers.base import Trainer
from ssl_trainers.trainers.shared import last_layer
from ssl_trainers.utils.deferred import Tensor, ops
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
    conditional: bool = setting(False, "learn from the labels to generate any class on request")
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


class ImitatedImages(DataSpec[GANConfig]):
    def default_side(self, typical: int) -> int:
        return 1 << round(math.log2(typical))

    def training_examples(self, images: ImageSet) -> ImageSet:
        if not self.config.conditional:
            return images.each_tile()
        if len(images.classes) < 2:
            raise UserError(
                f"--conditional needs two classes or more, and {images.source} has "
                f"{len(images.classes)}. Put each class in a folder of its own, or give a manifest "
                "with a 'label' column."
            )
        return images.labelled().each_tile()


class Adversarial(Trainer[GANConfigT]):
    """This base builds DCGAN's networks and lets them take turns. Subclasses write the losses."""

    data_spec_class = ImitatedImages
    trial_settings: ClassVar[Mapping[str, Any]] = {"image_size": 8, "score_images": 0}

    def __init__(self, config: GANConfigT, data: DataInfo) -> None:
        super().__init__(config, data)
        self.latent_size = config.latent_size
        self.generated_classes = data.classes if config.conditional else ()
        self.shape = data.height, data.width, data.channels

    @classmethod
    def side_multiple(cls, config: GANConfigT) -> int:
        return 16 if max(config.size or (0,)) > 64 else 8  # Else the first map would be large.

    def build_model(self) -> list[Part]:
        config, classes = self.config, len(self.generated_classes)
        width = config.generator_width or config.width
        self.G = models.generator("generator", config.latent_size + classes, self.shape, width)
        self.build_backbone()
        last_map = self.map_shapes(*self.shape[:2])[last_layer(config)]
        self.is_spectral = architecture(config).family.has_spectral_norm
        self.score = models.score_head(last_map, classes, self.is_spectral)
        return [
            self.main_part("generator", self.G),
            self.opposing_part("discriminator", self.backbone, self.score),
        ]

    def opposing_part(self, name: str, *networks: Any) -> Part:
        rate = self.config.discriminator_rate or self.config.learning_rate
        optimizer = self.config.replace(learning_rate=rate).make_optimizer()
        return replace(self.main_part(name, *networks), optimizer=optimizer, average=False)

    def phases(self, parts: Sequence[Part]) -> list[Phase]:
        opponents = tuple(p.name for p in parts if p.optimizer and p.name != "generator")
        turns = [Phase("discriminator", opponents)] * self.config.discriminator_steps
        return [*turns, Phase("generator", ("generator",), new_batch=False)]

    def evaluators(self) -> list[Evaluator]:
        return [SampleQuality(), FeatureQuality()]

    def generate(self, latents: Tensor, training: bool = False) -> Tensor:
        return self.G(self.emphasised(latents), training=training)

    def emphasised(self, code: Tensor) -> Tensor:
        """Scale the one-hot class that follows z, so that it has a fifth of the code's energy."""
        size, classes = self.config.latent_size, len(self.generated_classes)
        gains = np.array([1] * size + [math.sqrt(size / 4)] * classes, np.float32)
        return code * gains if classes else code

    def logits(self, images: Tensor, real: bool) -> Tensor:
        """Return ψ, and then the inner product with each class, as [B, places, 1 + classes]."""
        training = real or not self.is_spectral
        last_map = self.backbone(images, training=training)[last_layer(self.config)]
        return self.score(last_map, training=training)[:, None]

    def D(self, images: Tensor, labels: Tensor = None, *, real: bool) -> Tensor:
        """Return scores [B, places]. Call it on fakes first: real passes save power iterations."""
        logits = self.logits(images, real)
        if not self.generated_classes:
            return logits[..., 0]
        chosen = ops.one_hot(1 + labels, logits.shape[-1])[:, None]
        return logits[..., 0] + ops.sum(chosen * logits, axis=-1)

    def latents(self, batch: Batch) -> Tensor:
        """Draw what `generate` takes, for images of the same classes as the batch's."""
        z, classes = batch.random.normal((self.latent_size,)), len(self.generated_classes)
        return ops.concatenate([z, ops.one_hot(batch.labels, classes)], axis=1) if classes else z

    def real_images(self, batch: Batch) -> Tensor:
        x = random_mirror(batch.images, batch.random) if self.config.mirror else batch.images
        return self.config.reorient(x, batch.random)

    def augmented(self, images: Tensor, random: Random) -> Tensor:
        if not self.config.augment:
            return images
        return differentiable_augment(images, random, self.config.varies_colour)
