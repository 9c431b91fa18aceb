"""The autoencoder of Jenni and Favaro, "Self-Supervised Feature Learning by Learning to Spot
Artifacts", CVPR 2018: L = 30·mean((x − x̂)²) + L2.
"""

from typing import Literal

from ssl_trainers import models
from ssl_trainers.core.config.method import Config, architecture
from ssl_trainers.core.method.batch import Batch, Montage, Outcome
from ssl_trainers.core.method.parts import Part
from ssl_trainers.core.optimization.schedules import ScheduleName
from ssl_trainers.losses import mean_squared_error
from ssl_trainers.models.catalog import BackboneName
from ssl_trainers.trainers.base import Trainer
from ssl_trainers.trainers.shared import AugmentedConfig, last_layer
from ssl_trainers.utils.deferred import Tensor, ops
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.plug_ins import is_dotted

ERROR_WEIGHT = 30.0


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
    """The paper trains the autoencoder and spot-artifacts alike."""

    schedule: ScheduleName = "linear"
    momentum: float = 0.5
    epsilon: float = 1e-5
    weight_decay: float = 5e-5
    decay_kind: Literal["decoupled", "loss", "gradient"] = "loss"
    bias_gradient: float = 2.0


class AutoencoderConfig(ArtifactsRecipe):
    model: BackboneName = "encoder5"
    batch_size: int = 32


class Autoencoder(Trainer[AutoencoderConfig]):
    """Reconstruct an image from the backbone's last layer."""

    @classmethod
    def side_multiple(cls, config: AutoencoderConfig) -> int:
        require_padded(config)
        if (stride := architecture(config).stride).bit_count() > 1:
            raise UserError("The decoder doubles its map, so --vit-patch must be a power of two.")
        return stride

    def build_model(self) -> list[Part]:
        config, data = self.config, self.data
        self.build_backbone()
        code = self.map_shapes(data.height, data.width)[last_layer(config)]
        self.decoder = models.decoder(code, self.side_multiple(config), data.channels, config.width)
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
