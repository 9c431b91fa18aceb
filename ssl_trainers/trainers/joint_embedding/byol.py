"""Grill et al., "Bootstrap Your Own Latent", NeurIPS 2020. The online network θ predicts what
its own moving average ξ makes of another view.
"""

from dataclasses import replace

from ssl_trainers.core.config.settings import setting
from ssl_trainers.core.method.batch import Batch, Outcome
from ssl_trainers.core.method.parts import Part
from ssl_trainers.losses.joint_embedding import byol_loss
from ssl_trainers.trainers.joint_embedding.predictor import PredictorConfig, WithPredictor


class BYOLConfig(PredictorConfig):
    teacher_momentum: float = setting(
        0.9, "τ of the target network at first; it rises to 1", at_least=0, at_most=1
    )


class BYOL(WithPredictor[BYOLConfig]):
    """Predict a slowly following copy's embedding of the other view; needs no negatives."""

    def build_model(self) -> list[Part]:
        encoder = self.main_part("encoder", *self.build_encoder())
        return [
            replace(encoder, teacher_momentum=self.config.teacher_momentum),
            self.build_predictor(encoder.schedule),
        ]

    def compute_losses(self, batch: Batch) -> Outcome:
        x = self.draw_views(batch)
        z, maps = self.embed(x)
        q = self.predict(z)
        with batch.as_teacher():
            targets, _ = self.embed(x)
        loss = 2 * byol_loss(q, targets)  # L + L̃: each view predicts the other
        return self._outcome(loss, {"losses/byol": loss}, x, batch.from_all_towers(z), maps)
