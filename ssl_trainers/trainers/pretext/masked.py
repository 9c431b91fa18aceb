"""MAE and I-JEPA share this base, whose transformer sees only some patches of each image."""

from typing import Any, TypeVar

from ssl_trainers import models
from ssl_trainers.core.config.method import Config, OptimizerName, architecture
from ssl_trainers.core.config.settings import setting
from ssl_trainers.core.method.batch import Batch
from ssl_trainers.datasets.image_set import DataInfo
from ssl_trainers.models.catalog import TransformerName
from ssl_trainers.preprocess.distortions import random_resized_crop
from ssl_trainers.trainers.base import Trainer
from ssl_trainers.utils.deferred import Tensor
from ssl_trainers.utils.errors import UserError


class MaskedConfig(Config):
    model: TransformerName = setting("vit4", "the backbone; only a transformer can skip patches")
    optimizer: OptimizerName = "muon"
    batch_size: int = 48
    learning_rate: float = 1.5e-2
    momentum: float = 0.8
    warmup: float = 0.05
    beta2: float = 0.95
    weight_decay: float = 1e-3
    mask_ratio: float = setting(0.75, "share of the patches that are hidden", above=0, below=1)
    min_crop_area: float = setting(0.5, "least share of the image in a crop", above=0, at_most=1)
    mirror: bool = setting(True, "mirror half of the images")


ConfigT = TypeVar("ConfigT", bound=MaskedConfig)


class Masked(Trainer[ConfigT]):
    """The image is a `grid` of `patches`, of which the encoder sees `visible`."""

    def __init__(self, config: ConfigT, data: DataInfo) -> None:
        super().__init__(config, data)
        self.patch = architecture(config).stride
        self.grid = -(-data.height // self.patch), -(-data.width // self.patch)
        self.patches = self.grid[0] * self.grid[1]
        self.visible = int(self.patches * (1 - config.mask_ratio))
        if not 0 < self.visible < self.patches:
            raise UserError(
                f"--mask-ratio {config.mask_ratio} leaves {self.visible} of {self.patches} patches "
                "visible. Lower it, or give a smaller --vit-patch."
            )

    @classmethod
    def side_multiple(cls, config: ConfigT) -> int:
        return architecture(config).family.patch_multiple

    def build_backbone(self) -> Any:
        scaling = self.config.input_scaling
        self.scaling = models.InputScaling(scaling) if scaling else None
        return super().build_backbone()

    def draw_crops(self, batch: Batch) -> Tensor:
        config, size = self.config, (self.data.height, self.data.width)
        areas = config.min_crop_area, 1.0
        x = random_resized_crop(batch.images, batch.random, size, areas, mirror=config.mirror)
        return config.reorient(x, batch.random)

    def encode_visible(self, x: Tensor, places: Tensor) -> dict[str, Tensor]:
        """Return each block's tokens [B, visible, D] at one-hot `places` [B, visible, patches]."""
        scaled = x if self.scaling is None else self.scaling(x)
        return architecture(self.config).family.visible_tokens(self.backbone, scaled, places)
