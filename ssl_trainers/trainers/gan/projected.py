"""Sauer et al., "Projected GANs Converge Faster", NeurIPS 2021.

Small discriminators judge the projections Pₗ: four maps of a frozen backbone, mixed by fixed random
layers. One more judges the pixels, for the colours and the bands that the backbone cannot tell
apart. The game is `gan`'s, or with --learned-noise `dfgan`'s, on the scores

    D(x) = [D₁(P₁(x)), ..., D₄(P₄(x)), D₅(x)]
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

from ssl_trainers import models
from ssl_trainers.core.config.method import ARCHITECTURE, architecture
from ssl_trainers.core.config.settings import setting
from ssl_trainers.core.method.batch import Batch, Outcome
from ssl_trainers.core.method.parts import Part, Phase
from ssl_trainers.core.optimization.schedules import ScheduleName
from ssl_trainers.datasets.image_set import DataInfo
from ssl_trainers.evaluators.base import Evaluator
from ssl_trainers.evaluators.generation.sample_quality import SampleQuality
from ssl_trainers.models.catalog import BackboneName
from ssl_trainers.models.gan.sizes import noise_sizes
from ssl_trainers.preprocess.resample import smooth_resize
from ssl_trainers.trainers.gan.base import Adversarial
from ssl_trainers.trainers.gan.dfgan import DFGANConfig, noise_generator, noisy_game
from ssl_trainers.trainers.gan.gan import plain_game
from ssl_trainers.utils.deferred import Tensor, ops

_SCALES = 4


class ProjectedGANConfig(DFGANConfig):
    init: str | None = setting(
        "timm/resnet18.a1_in1k", "the run or the weights that the discriminators look through"
    )
    model: BackboneName = setting("resnet18", "the frozen backbone; --init sets it", plug_in=True)
    width: float = setting(1.0, "multiplies the frozen backbone's channels", above=0)
    batch_size: int = 16
    learning_rate: float = 2e-3
    schedule: ScheduleName = "linear"
    latent_size: int = 64
    augment: bool | None = setting(True, "all that the discriminators see")
    generator_width: float | None = setting(
        None, "multiplies the generator's channels; by default 0.25, or 0.5 up to 32 px", above=0
    )
    discriminator_width: float = setting(0.5, "multiplies the discriminators' channels", above=0)
    backbone_side: int | None = setting(
        None,
        "the short side at which the backbone sees images; by default theirs, or twice its stride",
        at_least=8,
        at_most=1024,
    )
    learned_noise: bool = setting(False, "also show the discriminators images with dfgan's noise")

    def resolved(self, data: DataInfo) -> Self:
        config = super().resolved(data)
        family = architecture(config).family
        side = max(min(data.height, data.width), family.least_grid_side)
        # On tiny images the backbone takes most of a step, so a wider generator costs little.
        width = 0.5 if max(data.height, data.width) <= 32 else 0.25
        return config.replace(
            backbone_side=self.backbone_side or side, generator_width=self.generator_width or width
        )


class ProjectedGAN(Adversarial[ProjectedGANConfig]):
    """Generate images whose features, in a network that is already trained, look real."""

    learns_features = False
    trial_settings: ClassVar[Mapping[str, Any]] = {
        **Adversarial.trial_settings,
        "init": None,
        "model": "dcgan",
        "generator_width": 0.06,
        "discriminator_width": 0.06,
    }

    def __init__(self, config: ProjectedGANConfig, data: DataInfo) -> None:
        super().__init__(config, data)
        self.latent_size += sum(noise_sizes(data.height, data.width))
        family = architecture(config).family
        scale = (config.backbone_side or 0) / min(data.height, data.width) / family.patch_multiple
        height, width = (family.patch_multiple * math.ceil(scale * n) for n in self.shape[:2])
        self.seen_size = height, width
        # Every stage of a ResNet has a scale of its own. Of a transformer, every few blocks serve.
        self.layers = family.layers[:: -max(1, len(family.layers) // _SCALES)][:_SCALES][::-1]

    @classmethod
    def inherited_settings(
        cls, stored: Mapping[str, Any], given: Mapping[str, Any]
    ) -> dict[str, Any]:
        """The backbone stays frozen, so the gentle rates of fine-tuning do not apply."""
        inherited = super().inherited_settings(stored, given)
        return {name: inherited[name] for name in (*ARCHITECTURE, "options") if name in inherited}

    def prefers_cpu_bfloat16(self) -> bool:
        return True  # Where a backbone is slow in it, that is in the gradients of its kernels.

    def build_model(self) -> list[Part]:
        config, classes = self.config, len(self.generated_classes)
        self.G = models.fast_generator(
            "generator", config.latent_size + classes, self.shape, config.generator_width or 1.0
        )
        self.build_backbone()
        shapes = self.map_shapes(*self.seen_size)
        self.mixer = models.mixer([shapes[n] for n in self.layers], config.discriminator_width)
        judged = [*(x.shape[1:] for x in self.mixer.outputs), self.shape]
        self.discriminators = [
            models.map_discriminator(f"judge{n}", shape, classes, config.discriminator_width)
            for n, shape in enumerate(judged, 1)
        ]
        parts = [
            self.main_part("generator", self.G),
            Part("projection", [self.backbone, self.mixer], optimizer=None),
            self.opposing_part("discriminator", *self.discriminators),
        ]
        self.N = noise_generator(self) if config.learned_noise else None
        return [*parts, self.opposing_part("noise", self.N)] if self.N else parts

    def phases(self, parts: Sequence[Part]) -> list[Phase]:
        """The generator learns from the discriminators' last turn, which spares a pass."""
        *earlier, last, _ = super().phases(parts)
        return [*earlier, Phase("both", (*last.parts, "generator"))]

    def evaluators(self) -> list[Evaluator]:
        # `light` is the default backbone, which the generator learns to please.
        return [SampleQuality("light-inception")]

    def generate(self, latents: Tensor, training: bool = False) -> Tensor:
        z, noise, one_hot = ops.split(latents, [self.config.latent_size, self.latent_size], axis=1)
        code = ops.concatenate([z, one_hot], axis=1) if self.generated_classes else z
        # If the class were emphasised in the layout too, each class would collapse to one picture.
        return self.G([code, self.emphasised(code), noise], training=training)

    def logits(self, images: Tensor, real: bool) -> Tensor:
        is_seen_size = tuple(images.shape[1:3]) == self.seen_size
        maps = self.backbone(images if is_seen_size else smooth_resize(images, self.seen_size))
        projections = [*self.mixer([maps[layer] for layer in self.layers]), images]
        pairs = zip(self.discriminators, projections, strict=True)
        return ops.concatenate([judge(x, training=real) for judge, x in pairs], axis=1)

    def compute_losses(self, batch: Batch) -> Outcome:
        return noisy_game(self, self.N, batch) if self.N else plain_game(self, batch)
