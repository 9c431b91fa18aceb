"""What SimCLR, BYOL, VICReg and DINO share: distorted views of an image, and their embeddings."""

from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar

import numpy as np

from ssl_trainers import models
from ssl_trainers.core.config.method import Config, OptimizerName, architecture
from ssl_trainers.core.config.settings import setting
from ssl_trainers.core.logs.diagnosis import EMBEDDING_SPREAD_TAG
from ssl_trainers.core.method.batch import Batch, Montage, Outcome
from ssl_trainers.datasets.image_set import DataInfo
from ssl_trainers.engines.base import Arrays
from ssl_trainers.losses.joint_embedding import spread, views_match
from ssl_trainers.models.catalog import FEATURES
from ssl_trainers.preprocess.distortions import distort_colours, random_boxes, solarize
from ssl_trainers.trainers.base import Trainer
from ssl_trainers.utils.deferred import Tensor, ops
from ssl_trainers.utils.errors import UserError

MATCH_TAG = "accuracy/views_match"
_PROBABILITY = {"at_least": 0, "at_most": 1}
_SHOWN_VIEWS = 32
_MEASURED_TOGETHER = 256  # images


class ViewsConfig(Config):
    batch_size: int = 64
    optimizer: OptimizerName = "muon"
    learning_rate: float = 1.5e-2
    momentum: float = 0.8
    warmup: float = 0.03
    weight_decay: float = 1e-3
    views: int = setting(4, "of each image; the papers have 2", at_least=2, at_most=32)
    view_scale: float = setting(
        0.5, "side of a view, as a share of the image's; the papers have 1", above=0, at_most=1
    )
    min_crop_area: float = setting(0.2, "least share of the image in a view", above=0, at_most=1)
    max_crop_area: float = setting(1.0, "greatest share of the image in a view", above=0, at_most=1)
    mirror: bool = setting(True, "mirror half of the views")
    colour_strength: float = setting(0.5, "of the colour jitter; SimCLR's s", at_least=0, at_most=2)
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


ViewsConfigT = TypeVar("ViewsConfigT", bound=ViewsConfig)


class JointEmbedding(Trainer[ViewsConfigT]):
    gains_by_cpu_bfloat16 = True
    trial_settings: ClassVar[Mapping[str, Any]] = {"projector": [16, 8]}

    def __init__(self, config: ViewsConfigT, data: DataInfo) -> None:
        super().__init__(config, data)
        self.compared = config.batch_size // config.accumulate  # images that one pass sees
        if self.compared < 2:
            raise UserError(
                "This method compares the images of a pass with each other, and a pass has one. "
                "Raise --batch-size, or lower --accumulate."
            )

    def chance_levels(self) -> Mapping[str, float]:
        return {MATCH_TAG: 1 / self.compared}

    def build_encoder(self) -> list[Any]:
        """The backbone f and the projector g."""
        self.build_backbone()
        (features,) = self.map_shapes(self.data.height, self.data.width)[FEATURES]
        *hidden, outputs = self.config.projector
        self.projector = models.projector("projector", features, hidden, outputs)
        return [self.backbone, self.projector]

    def draw_views(
        self, batch: Batch, count: int, scale: float, areas: tuple[float, float]
    ) -> Tensor:
        """[B·count, h, w, C], with the views of an image side by side."""
        config, random = self.config, batch.random.for_each(count)
        network = architecture(config)
        least = max(2 * network.stride, network.least_side)  # the last layer keeps a grid
        height, width = (min(max(round(scale * n), least), n) for n in batch.images.shape[1:3])
        copies = ops.take(batch.images, ops.arange(batch.images.shape[0] * count) // count, axis=0)
        x = random_boxes(
            copies, random, (height, width), areas, mirror=config.mirror, blur=config.blur
        )
        x = config.reorient(x, random)
        if config.varies_colour:
            x = distort_colours(x, random, config.colour_strength, config.grey)
        return solarize(x, random, config.solarize) if config.solarize else x

    def usual_views(self, batch: Batch) -> Tensor:
        config = self.config
        areas = config.min_crop_area, config.max_crop_area
        return self.draw_views(batch, config.views, config.view_scale, areas)

    def embed(self, x: Tensor, views: int, training: bool = True) -> tuple[Tensor, Any]:
        """z = g(f(x)) as [B, views, D], and the backbone's maps."""
        maps = self.backbone(x, training=training)
        z = self.projector(maps[FEATURES], training=training)
        return ops.reshape(z, (-1, views, z.shape[-1])), maps

    def outcome(
        self, loss: Tensor, scalars: Mapping[str, Tensor], x: Tensor, z: Tensor, maps: Any
    ) -> Outcome:
        """`z` is that of all towers."""
        columns = self.config.views * max(1, 8 // self.config.views)
        return Outcome(
            {"encoder": loss},
            {**scalars, MATCH_TAG: ops.mean(views_match(z)), EMBEDDING_SPREAD_TAG: spread(z)},
            {"imgs/views": Montage(x, max(1, _SHOWN_VIEWS // columns), columns)},
            maps,
        )

    def measure(self, batch: Batch) -> dict[str, Tensor]:
        z, _ = self.embed(self.usual_views(batch), self.config.views, training=False)
        return {"embeddings": z}

    def overall_figures(self, measured: Arrays) -> dict[str, float]:
        """How often a view finds its partner among those of up to 256 images."""
        z = measured["embeddings"]
        groups = -(-len(z) // _MEASURED_TOGETHER)  # interleaved, as sets are often sorted by class
        hits = [ops.convert_to_numpy(views_match(z[first::groups])) for first in range(groups)]
        return {"accuracy": float(np.concatenate(hits).mean())}
