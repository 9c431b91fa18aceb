"""The autoencoder of Jenni and Favaro, "Self-Supervised Feature Learning by Learning to Spot
Artifacts", CVPR 2018: L = 30·mean((x − x̂)²).
"""

from collections.abc import Mapping
from typing import Any, Literal

from ssl_trainers import models
from ssl_trainers.core.config.method import Config, OptimizerName, architecture
from ssl_trainers.core.config.settings import setting
from ssl_trainers.core.method.batch import Batch, Montage, Outcome
from ssl_trainers.core.method.parts import Part
from ssl_trainers.losses import mean_squared_error
from ssl_trainers.trainers.base import Trainer
from ssl_trainers.trainers.shared import AugmentedConfig, last_layer
from ssl_trainers.utils.deferred import Tensor, ops
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.plug_ins import is_dotted

ERROR_WEIGHT = 30.0
DecoderName = Literal["subpixel", "bilinear"]


def build_decoder(
    kind: DecoderName, code: tuple[int, ...], stride: int, channels: int, width: float
) -> Any:
    build = models.subpixel_decoder if kind == "subpixel" else models.decoder
    return build(code, stride, channels, width)


def require_padded(config: Config) -> None:
    family = architecture(config).family
    if is_dotted(config.model) or not family.is_decodable:
        raise UserError(
            f"This method doubles a map up to the image, which that of {config.model} does not "
            "allow. Give it another --model."
        )
    if family.trims_borders:
        raise UserError(
            f"{config.model} trims the borders of its maps, so they do not line up with the image. "
            "Give this method another --model."
        )


class ArtifactsRecipe(AugmentedConfig):
    """The autoencoder and spot-artifacts are trained alike."""

    optimizer: OptimizerName = "muon"
    learning_rate: float = 4e-3
    warmup: float = 0.03
    weight_decay: float = 2e-4
    min_crop_area: float = 1.0
    colour_jitter: bool = False


class AutoencoderConfig(ArtifactsRecipe):
    batch_size: int = 32
    decoder: DecoderName = setting(
        "subpixel", "paint each cell of the code at once, or double the map stage by stage"
    )


class Autoencoder(Trainer[AutoencoderConfig]):
    """Reconstruct an image from the backbone's last layer."""

    gains_by_cpu_bfloat16 = True

    @classmethod
    def side_multiple(cls, config: AutoencoderConfig) -> int:
        require_padded(config)
        if (stride := architecture(config).stride).bit_count() > 1:
            raise UserError("The decoder doubles its map, so --vit-patch must be a power of two.")
        return stride

    @classmethod
    def inherited_settings(
        cls, stored: Mapping[str, Any], given: Mapping[str, Any]
    ) -> dict[str, Any]:
        own = {"decoder": stored["decoder"]} if "decoder" in stored else {}
        return super().inherited_settings(stored, given) | own

    def build_model(self) -> list[Part]:
        config, data = self.config, self.data
        self.build_backbone()
        code = self.map_shapes(data.height, data.width)[last_layer(config)]
        stride = self.side_multiple(config)
        self.decoder = build_decoder(config.decoder, code, stride, data.channels, config.width)
        decayed = ("*/kernel", "*/bias")
        return [self.main_part("autoencoder", self.backbone, self.decoder, decayed=decayed)]

    def compute_losses(self, batch: Batch) -> Outcome:
        x = self.config.augment(batch.images, batch.random)
        maps = self.backbone(x, training=True)
        x_hat = self.decoder(maps[last_layer(self.config)], training=True)
        loss = ERROR_WEIGHT * mean_squared_error(x_hat, x)
        return Outcome(
            {"autoencoder": loss},
            {"losses/ae_loss": loss},
            {"images/train": Montage(x, 2, 8), "images/autoencoder": Montage(x_hat, 2, 8)},
            maps,
        )

    def outputs(self, batch: Batch) -> dict[str, Tensor]:
        return {"reconstruction": self.reconstructed(batch.images), **self.measure(batch)}

    def reconstructed(self, x: Tensor) -> Tensor:
        return self.decoder(self.backbone(x)[last_layer(self.config)])

    def measure(self, batch: Batch) -> dict[str, Tensor]:
        x_hat = self.reconstructed(batch.images)
        mse = ops.mean(ops.square(x_hat - batch.images), axis=(1, 2, 3))
        # From black to white is 2, so the peak power is 4.
        return {"mse": mse, "psnr": 10 * ops.log10(4 / ops.maximum(mse, 1e-10))}
