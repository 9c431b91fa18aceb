"""He et al., "Masked Autoencoders Are Scalable Vision Learners", CVPR 2022. The encoder sees only
the visible patches; a light decoder paints the others.
"""

from collections.abc import Mapping
from typing import NamedTuple

from ssl_trainers import models
from ssl_trainers.core.config.method import architecture
from ssl_trainers.core.config.settings import setting
from ssl_trainers.core.method.batch import Batch, Montage, Outcome
from ssl_trainers.core.method.parts import Part
from ssl_trainers.losses.reconstruction import masked_squared_error, patch_statistics
from ssl_trainers.preprocess.patches import patchify, unpatchify
from ssl_trainers.preprocess.random import Random
from ssl_trainers.trainers.pretext.masked import Masked, MaskedConfig
from ssl_trainers.trainers.shared import last_layer
from ssl_trainers.utils.deferred import Tensor, ops

_EXPLAINED_TAG = "accuracy/explained_variance"
_SHOWN = 8


class MAEConfig(MaskedConfig):
    normalise_patches: bool = setting(True, "predict each patch less its mean, over its deviation")
    decoder_depth: int = setting(1, "blocks of the decoder", at_least=1)
    decoder_width: float = setting(
        0.5, "the decoder's channels, as a share of the encoder's", above=0
    )


class Prediction(NamedTuple):
    predicted: Tensor  # [B, h, w, pixels of a patch], as the target is
    target: Tensor
    hidden: Tensor  # [B, h, w]: one where the encoder saw nothing
    maps: dict[str, Tensor]


class MAE(Masked[MAEConfig]):
    """Paint the hidden patches of an image from the few that are left; needs a transformer."""

    def chance_levels(self) -> Mapping[str, float]:
        return {_EXPLAINED_TAG: 0.0}

    def build_model(self) -> list[Part]:
        config, pixels = self.config, self.patch**2 * self.data.channels
        self.decoder = models.PixelDecoder(
            architecture(config), config.decoder_depth, config.decoder_width, pixels, name="decoder"
        )
        return [self.main_part("autoencoder", self.build_backbone(), self.decoder)]

    def compute_losses(self, batch: Batch) -> Outcome:
        x = self.draw_crops(batch)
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
        maps = self.encode_visible(x, places)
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
