"""Assran et al., "Self-Supervised Learning from Images with a Joint-Embedding Predictive
Architecture", CVPR 2023 (I-JEPA). From the tokens s_x of a context, a predictor estimates the
tokens s_y that a moving average of the encoder gives to hidden blocks when it sees the whole image.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

from ssl_trainers import models
from ssl_trainers.core.config.method import architecture
from ssl_trainers.core.config.settings import setting
from ssl_trainers.core.logs.diagnosis import EMBEDDING_SPREAD_TAG
from ssl_trainers.core.method.batch import Batch, Montage, Outcome
from ssl_trainers.core.method.parts import Part
from ssl_trainers.datasets.image_set import DataInfo
from ssl_trainers.losses.joint_embedding import ijepa_loss, spread
from ssl_trainers.models.backbones.vit.layout import usual_patch
from ssl_trainers.preprocess.block_masks import BlockMasks, multi_block_masks
from ssl_trainers.preprocess.patches import patchify, unpatchify
from ssl_trainers.trainers.pretext.masked import Masked, MaskedConfig
from ssl_trainers.trainers.shared import last_layer
from ssl_trainers.utils.deferred import Tensor, ops
from ssl_trainers.utils.errors import UserError

_SHOWN = 8


class IJEPAConfig(MaskedConfig):
    vit_patch: int | None = setting(
        None, "a patch's side; by default 1/8 of the image's, or 1/4 for vit4", at_least=1
    )
    batch_size: int = 32
    learning_rate: float = 1e-2
    mask_ratio: float = 0.6
    target_blocks: int = setting(4, "M, the blocks that are predicted", at_least=1, at_most=32)
    min_target_area: float = setting(0.15, "least share of the image in a block", above=0, below=1)
    max_target_area: float = setting(
        0.2, "greatest share of the image in a block", above=0, below=1
    )
    predictor_depth: int = setting(1, "transformer blocks of the predictor", at_least=1)
    predictor_width: float = setting(
        0.5, "the predictor's channels, as a share of the encoder's", above=0
    )
    teacher_momentum: float = setting(
        0.99, "momentum of the target encoder at first; it rises to 1", at_least=0, at_most=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min_target_area > self.max_target_area:
            raise UserError("--min-target-area is above --max-target-area. Change one of them.")

    def resolved(self, data: DataInfo) -> Self:
        """The method needs many steps, which larger patches allow within minutes."""
        config = super().resolved(data)
        if self.model != "vit4" or self.vit_patch:
            return config
        return config.replace(vit_patch=2 * usual_patch(min(data.height, data.width)))


class Prediction(NamedTuple):
    errors: Tensor  # [B]
    masks: BlockMasks
    s_y: Tensor  # [B, patches, D]
    maps: dict[str, Tensor]


class IJEPA(Masked[IJEPAConfig]):
    """Predict the features of hidden blocks from the rest of the image; needs a transformer."""

    trial_settings: ClassVar[Mapping[str, Any]] = {
        "model": "vit",
        "width": 1 / 24,
        "model_args": {"depth": 1},
        "optimizer": "momentum",
    }

    def build_model(self) -> list[Part]:
        config = self.config
        self.predictor = models.TokenPredictor(
            architecture(config), config.predictor_depth, config.predictor_width, name="predictor"
        )
        encoder = self.main_part("encoder", self.build_backbone())
        return [
            replace(encoder, teacher_momentum=config.teacher_momentum),
            self.main_part("predictor", self.predictor),
        ]

    def compute_losses(self, batch: Batch) -> Outcome:
        x = self.draw_crops(batch)
        errors, masks, s_y, maps = self.predict(x, batch)
        loss = ops.mean(errors)
        # Tokens that tell only their position have collapsed too, so one position is watched.
        middle = s_y[:, self.grid[0] // 2 * self.grid[1] + self.grid[1] // 2]
        return Outcome(
            {"encoder": loss, "predictor": loss},
            {"losses/ijepa": loss, EMBEDDING_SPREAD_TAG: spread(batch.from_all_towers(middle))},
            {"imgs/blocks": self._montage(x, masks)},
            maps,
        )

    def measure(self, batch: Batch) -> dict[str, Tensor]:
        """Outside training there is no teacher, so the encoder gives the targets too."""
        return {"prediction_error": self.predict(batch.images, batch).errors}

    def predict(self, x: Tensor, batch: Batch) -> Prediction:
        config, layer = self.config, last_layer(self.config)
        areas = config.min_target_area, config.max_target_area
        masks = multi_block_masks(
            batch.random, self.grid, config.target_blocks, areas, self.visible
        )
        context, targets = (ops.one_hot(places, self.patches) for places in masks[:2])
        maps = self.encode_visible(x, context)
        predicted = self.predictor(maps[layer], context, targets, grid=self.grid)
        with batch.as_teacher():
            whole = ops.cast(self.backbone(x)[layer], "float32")
        s_y = ops.reshape(whole, (-1, self.patches, whole.shape[-1]))
        wanted = ops.einsum("bmtp,bpd->bmtd", targets, s_y)
        return Prediction(ijepa_loss(predicted, wanted, masks.counted), masks, s_y, maps)

    def _montage(self, x: Tensor, masks: BlockMasks) -> Montage:
        """Show a row each of the images, the context that the encoder saw, and the targets."""
        whole = patchify(x[:_SHOWN], self.patch)
        context, targets, counted = (mask[:_SHOWN] for mask in masks)
        seen = ops.sum(ops.one_hot(context, self.patches), axis=1)
        predicted = ops.max(ops.one_hot(targets, self.patches) * counted[..., None], axis=(1, 2))
        shown = [whole * ops.reshape(mask, (-1, *self.grid, 1)) for mask in (seen, predicted)]
        return Montage(unpatchify(ops.concatenate([whole, *shown]), self.patch), 3, whole.shape[0])
