"""He et al., "Masked Autoencoders Are Scalable Vision Learners", CVPR 2022. The encoder sees only
the visible patches; a light decoder paints the others.
"""

from collections.abc import Mapping
from typing import NamedTuple

from ssl_trainers import models
from ssl_trainers.core.config.method import Config, OptimizerName, architecture
from ssl_trainers.core.config.settings import setting
from ssl_trainers.core.method.batch import Batch, Montage, Outcome
from ssl_trainers.core.method.parts import Part
from ssl_trainers.datasets.image_set import DataInfo
from ssl_trainers.losses.reconstruction import masked_squared_error, patch_statistics
from ssl_trainers.models.catalog import TransformerName
from ssl_trainers.preprocess.distortions import random_resized_crop
from ssl_trainers.preprocess.patches import patchify, unpatchify
from ssl_trainers.preprocess.random import Random
from ssl_trainers.trainers.base import Trainer
from ssl_trainers.trainers.shared import last_layer
from ssl_trainers.utils.deferred import Tensor, ops
from ssl_trainers.utils.errors import UserError

_EXPLAINED_TAG = "accuracy/explained_variance"
_SHOWN = 8


class MAEConfig(Config):
    model: TransformerName = setting("vit4", "the backbone; only a transformer can skip patches")
    optimizer: OptimizerName = "muon"
    batch_size: int = 48
    learning_rate: float = 1.5e-2
    momentum: float = 0.8
    warmup: float = 0.05
    beta2: float = 0.95
    weight_decay: float = 1e-3
    mask_ratio: float = setting(0.75, "share of the patches that are hidden", above=0, below=1)
    normalise_patches: bool = setting(True, "predict each patch less its mean, over its deviation")
    decoder_depth: int = setting(1, "blocks of the decoder", at_least=1)
    decoder_width: float = setting(
        0.5, "the decoder's channels, as a share of the encoder's", above=0
    )
    min_crop_area: float = setting(0.5, "least share of the image in a crop", above=0, at_most=1)
    mirror: bool = setting(True, "mirror half of the images")


class Prediction(NamedTuple):
    predicted: Tensor  # [B, h, w, pixels of a patch], as the target is
    target: Tensor
    hidden: Tensor  # [B, h, w]: one where the encoder saw nothing
    maps: dict[str, Tensor]


class MAE(Trainer[MAEConfig]):
    """Paint the hidden patches of an image from the few that are left; needs a transformer."""

    def __init__(self, config: MAEConfig, data: DataInfo) -> None:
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
    def side_multiple(cls, config: MAEConfig) -> int:
        return architecture(config).family.patch_multiple

    def chance_levels(self) -> Mapping[str, float]:
        return {_EXPLAINED_TAG: 0.0}

    def build_model(self) -> list[Part]:
        config, pixels = self.config, self.patch**2 * self.data.channels
        self.scaling = models.InputScaling(config.input_scaling) if config.input_scaling else None
        self.decoder = models.PixelDecoder(
            architecture(config), config.decoder_depth, config.decoder_width, pixels, name="decoder"
        )
        return [self.main_part("autoencoder", self.build_backbone(), self.decoder)]

    def compute_losses(self, batch: Batch) -> Outcome:
        config, size = self.config, (self.data.height, self.data.width)
        areas = config.min_crop_area, 1.0
        x = random_resized_crop(batch.images, batch.random, size, areas, mirror=config.mirror)
        x = config.reorient(x, batch.random)
        predicted, target, hidden, maps = prediction = self.predict(x, batch.random)
        loss = ops.mean(masked_squared_error(predicted, target, hidden))
        explained = 1 - loss / (ops.var(target) + 1e-12)
        return Outcome(
            {"autoencoder": loss},
            {"losses/mae": loss, _EXPLAINED_TAG: explained},
            {"imgs/painted": self._montage(x, prediction)},
            maps,
        )

    def measure(self, batch: Batch) -> dict[str, Tensor]:
        return {"mse": masked_squared_error(*self.predict(batch.images, batch.random)[:3])}

    def predict(self, x: Tensor, random: Random) -> Prediction:
        kept = ops.argsort(random.uniform((self.patches,)), axis=1)[:, : self.visible]
        places = ops.one_hot(kept, self.patches)  # [B, visible, patches]
        scaled = x if self.scaling is None else self.scaling(x)
        maps = architecture(self.config).family.visible_tokens(self.backbone, scaled, places)
        tokens = maps[last_layer(self.config)]
        places = ops.reshape(places, (-1, self.visible, *self.grid))
        target = patchify(x, self.patch)
        if self.config.normalise_patches:
            mean, deviation = patch_statistics(target)
            target = (target - mean) * (1 / deviation)
        return Prediction(self.decoder(tokens, places), target, 1 - ops.sum(places, axis=1), maps)

    def _montage(self, x: Tensor, prediction: Prediction) -> Montage:
        """Show a row each of the images, what the encoder saw, and that with the predictions."""
        whole, painted = patchify(x[:_SHOWN], self.patch), prediction.predicted[:_SHOWN]
        hidden = ops.expand_dims(prediction.hidden[:_SHOWN], -1)
        if self.config.normalise_patches:  # lend it the true brightness and contrast
            mean, deviation = patch_statistics(whole)
            painted = painted * deviation + mean
        seen = whole * (1 - hidden)
        rows = ops.concatenate([whole, seen, seen + hidden * painted])
        return Montage(unpatchify(rows, self.patch), 3, whole.shape[0])
