"""Chen and He, "Exploring Simple Siamese Representation Learning", CVPR 2021:
L = ½·D(p₁, stopgrad(z₂)) + ½·D(p₂, stopgrad(z₁)), where D is the negative cosine.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

from ssl_trainers.core.method.batch import Batch, Outcome
from ssl_trainers.core.method.parts import Part
from ssl_trainers.core.optimization.schedules import constant, with_warmup
from ssl_trainers.losses.joint_embedding import simsiam_loss
from ssl_trainers.trainers.joint_embedding.base import SMALLEST_TRIAL
from ssl_trainers.trainers.joint_embedding.predictor import PredictorConfig, WithPredictor


class SimSiamConfig(PredictorConfig):
    projector: tuple[int, ...] = (256, 256)
    predictor_units: int = 64


class SimSiam(WithPredictor[SimSiamConfig]):
    """Predict the embedding of the other view, which is held still; needs no teacher."""

    projector_ends_with_norm = True
    trial_settings: ClassVar[Mapping[str, Any]] = {**SMALLEST_TRIAL, "predictor_units": 16}

    def build_model(self) -> list[Part]:
        # The predictor's rate does not decay, so that it keeps up with the embeddings.
        fixed_rate = with_warmup(constant, self.config.warmup)
        return [*super().build_model(), self.build_predictor(fixed_rate)]

    def compute_losses(self, batch: Batch) -> Outcome:
        x = self.draw_views(batch)
        z, maps = self.embed(x)
        loss = simsiam_loss(self.predict(z), z)
        return self._outcome(loss, {"losses/simsiam": loss}, x, batch.from_all_towers(z), maps)
