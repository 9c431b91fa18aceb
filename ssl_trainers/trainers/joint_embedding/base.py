"""The joint-embedding methods share this base, which embeds distorted views of each image."""

from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar

import numpy as np

from ssl_trainers.core.config.method import Config, OptimizerName, architecture
from ssl_trainers.core.config.settings import setting
from ssl_trainers.core.logs.diagnosis import EMBEDDING_SPREAD_TAG
from ssl_trainers.core.method.batch import Batch, Montage, Outcome
from ssl_trainers.core.method.parts import Part
from ssl_trainers.datasets.image_set import DataInfo
from ssl_trainers.engines.base import Arrays
from ssl_trainers.losses.joint_embedding import spread, views_match
from ssl_trainers.models.catalog import FEATURES
from ssl_trainers.models.heads.projection import projection_head
from ssl_trainers.preprocess.distortions import colour_jitter, random_resized_crop, random_solarize
from ssl_trainers.trainers.base import Trainer
from ssl_trainers.utils.deferred import Tensor, ops
from ssl_trainers.utils.errors import UserError

MATCH_TAG = "accuracy/views_match"
# These trial settings give the smallest step, which is the quickest to compile.
SMALLEST_TRIAL = {"projector": [16, 8], "views": 2, "optimizer": "momentum"}
_PROBABILITY = {"at_least": 0, "at_most": 1}
_SHOWN_VIEWS = 32
_MEASURED_TOGETHER = 256  # images


class JointEmbeddingConfig(Config):
    """These settings shape the views and the projector. The defaults suit minutes on a CPU."""

    batch_size: int = 64
    optimizer: OptimizerName = "muon"
    learning_rate: float = 1.5e-2
    momentum: float = 0.8
    warmup: float = 0.03
    weight_decay: float = 1e-3
    views: int = setting(
        4, "augmented views of each image; the papers have 2", at_least=2, at_most=32
    )
    view_scale: float = setting(
        0.5, "side of a view, as a share of the image's; the papers have 1", above=0, at_most=1
    )
    min_crop_area: float = setting(0.2, "least share of the image in a view", above=0, at_most=1)
    max_crop_area: float = setting(1.0, "greatest share of the image in a view", above=0, at_most=1)
    mirror: bool = setting(True, "mirror half of the views")
    colour_strength: float = setting(
        0.5, "strength of the colour jitter; SimCLR's s", at_least=0, at_most=2
    )
    grey: float = setting(0.2, "share of the views that lose their colour", **_PROBABILITY)
    blur: float = setting(0.0, "share of the views that are blurred", **_PROBABILITY)
    solarize: float = setting(0.0, "share of the views that are solarized", **_PROBABILITY)
    projector: tuple[int, ...] = setting(
        (128, 128), "units of the projector's layers; the last is the embedding", at_least=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min_crop_area > self.max_crop_area:
            raise UserError("--min-crop-area is above --max-crop-area. Change one of them.")
        if not self.projector:
            raise UserError("--projector is empty. Give at least the size of the embedding.")


ConfigT = TypeVar("ConfigT", bound=JointEmbeddingConfig)


class JointEmbedding(Trainer[ConfigT]):
    """This is the base class of methods that embed several distorted views of each image.

    Most subclasses write `embedding_loss` alone. One that needs a teacher or further networks
    overrides `build_model` and `compute_losses` instead.
    """

    config_class = JointEmbeddingConfig
    gains_by_cpu_bfloat16 = True
    part_names: ClassVar[tuple[str, ...]] = ("encoder",)  # They all descend the one loss.
    projector_ends_with_norm: ClassVar[bool] = False
    trial_settings: ClassVar[Mapping[str, Any]] = {"projector": [16, 8]}

    def __init__(self, config: ConfigT, data: DataInfo) -> None:
        super().__init__(config, data)
        if config.batch_size // config.accumulate < 2:
            raise UserError(
                "This method compares the images of a pass with each other, and a pass has one. "
                "Raise --batch-size, or lower --accumulate."
            )

    def embedding_loss(self, z: Tensor) -> tuple[Tensor, Mapping[str, Tensor]]:
        """Return the loss, and named terms to log, for float32 [B, views, D] of all towers."""
        raise NotImplementedError(f"{type(self).__name__} needs embedding_loss or compute_losses.")

    def build_model(self) -> list[Part]:
        return [self.main_part("encoder", *self.build_encoder())]

    def compute_losses(self, batch: Batch) -> Outcome:
        views = self.draw_views(batch)
        z, maps = self.embed(views)
        z = batch.from_all_towers(z)
        loss, terms = self.embedding_loss(z)
        return self._outcome(loss, {f"losses/{k}": v for k, v in terms.items()}, views, z, maps)

    def build_encoder(self) -> list[Any]:
        """Create and return `self.backbone` and `self.projector`."""
        self.build_backbone()
        (features,) = self.map_shapes(self.data.height, self.data.width)[FEATURES]
        units, last_norm = self.config.projector, self.projector_ends_with_norm
        self.projector = projection_head(features, units, name="projector", last_norm=last_norm)
        return [self.backbone, self.projector]

    def draw_views(self, batch: Batch) -> Tensor:
        """Return the views that the config asks for, as [B, views, h, w, C] from -1 to 1."""
        config = self.config
        area = config.min_crop_area, config.max_crop_area
        return self._random_views(batch, config.views, config.view_scale, area)

    def embed(self, views: Tensor, training: bool = True) -> tuple[Tensor, Mapping[str, Tensor]]:
        """Return the float32 embeddings [B, views, D], and the backbone's outputs by layer."""
        maps = self.backbone(ops.reshape(views, (-1, *views.shape[2:])), training=training)
        z = self.projector(maps[FEATURES], training=training)
        return ops.reshape(z, (-1, views.shape[1], z.shape[-1])), maps

    def chance_levels(self) -> Mapping[str, float]:
        return {MATCH_TAG: 1 / (self.config.batch_size // self.config.accumulate)}

    def measure(self, batch: Batch) -> dict[str, Tensor]:
        return {"embeddings": self.embed(self.draw_views(batch), training=False)[0]}

    def overall_figures(self, measured: Arrays) -> dict[str, float]:
        """Measure how often a view finds its partner among those of up to 256 images."""
        z = measured["embeddings"]
        groups = -(-len(z) // _MEASURED_TOGETHER)  # interleaved, as sets are often sorted by class
        hits = [ops.convert_to_numpy(views_match(z[first::groups])) for first in range(groups)]
        return {"accuracy": float(np.concatenate(hits).mean())}

    def _random_views(
        self, batch: Batch, count: int, scale: float, area: tuple[float, float]
    ) -> Tensor:
        config, random = self.config, batch.random.for_each(count)
        least = architecture(config).family.least_grid_side
        height, width = (min(max(round(scale * n), least), n) for n in batch.images.shape[1:3])
        x = ops.take(batch.images, ops.arange(batch.images.shape[0] * count) // count, axis=0)
        x = random_resized_crop(
            x, random, (height, width), area, mirror=config.mirror, blur=config.blur
        )
        x = config.reorient(x, random)
        if config.varies_colour:
            x = colour_jitter(x, random, config.colour_strength, grey=config.grey)
        x = random_solarize(x, random, config.solarize) if config.solarize else x
        return ops.reshape(x, (-1, count, *x.shape[1:]))

    def _outcome(
        self, loss: Tensor, scalars: Mapping[str, Tensor], views: Tensor, z: Tensor, maps: Any
    ) -> Outcome:
        """Add the signs of a collapse in `z`, which spans all towers, and a montage."""
        columns = views.shape[1] * max(1, 8 // views.shape[1])
        shown = ops.reshape(views, (-1, *views.shape[2:]))
        return Outcome(
            dict.fromkeys(self.part_names, loss),
            {**scalars, MATCH_TAG: ops.mean(views_match(z)), EMBEDDING_SPREAD_TAG: spread(z)},
            {"imgs/views": Montage(shown, max(1, _SHOWN_VIEWS // columns), columns)},
            maps,
        )
