"""Grill et al., "Bootstrap Your Own Latent", NeurIPS 2020. The online network θ predicts what
its own moving average ξ makes of another view.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

from ssl_trainers.core.config.settings import setting
from ssl_trainers.core.method.batch import Batch, Outcome
from ssl_trainers.core.method.parts import Part
from ssl_trainers.losses.joint_embedding import byol_loss
from ssl_trainers.models.catalog import BackboneName
from ssl_trainers.models.heads.projection import projection_head
from ssl_trainers.trainers.joint_embedding.base import JointEmbedding, JointEmbeddingConfig
from ssl_trainers.utils.deferred import ops


class BYOLConfig(JointEmbeddingConfig):
    model: BackboneName = "dctnet"
    learning_rate: float = 2e-2
    weight_decay: float = 2e-3
    projector: tuple[int, ...] = (256, 64)
    predictor_units: int = setting(256, "units in the predictor's hidden layer", at_least=1)
    predictor_speed: float = setting(10.0, "multiplies the predictor's rate and decay", above=0)
    teacher_momentum: float = setting(
        0.9, "τ of the target network at first; it rises to 1", at_least=0, at_most=1
    )


class BYOL(JointEmbedding[BYOLConfig]):
    """Predict a slowly following copy's embedding of the other view; needs no negatives."""

    trial_settings: ClassVar[Mapping[str, Any]] = {"projector": [16, 8], "predictor_units": 16}

    def build_model(self) -> list[Part]:
        config, size = self.config, self.config.projector[-1]
        self.predictor = projection_head(size, [config.predictor_units, size], name="predictor")
        encoder = self.main_part("encoder", *self.build_encoder())

        def faster(step: int, total: int) -> float:
            return config.predictor_speed * encoder.schedule(step, total)

        return [
            replace(encoder, teacher_momentum=config.teacher_momentum),
            replace(self.main_part("predictor", self.predictor), schedule=faster),
        ]

    def compute_losses(self, batch: Batch) -> Outcome:
        x = self.draw_views(batch)
        z, maps = self.embed(x)
        q = ops.reshape(self.predictor(ops.reshape(z, (-1, z.shape[-1])), training=True), z.shape)
        with batch.as_teacher():
            targets, _ = self.embed(x)
        loss = 2 * byol_loss(q, targets)  # L + L̃: each view predicts the other
        outcome = self._outcome(loss, {"losses/byol": loss}, x, batch.from_all_towers(z), maps)
        return replace(outcome, losses={"encoder": loss, "predictor": loss})
