"""BYOL, SimSiam and MoCo share this base, which predicts one view's embedding from another."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, TypeVar

from ssl_trainers.core.config.settings import setting
from ssl_trainers.core.method.parts import Part
from ssl_trainers.core.optimization.schedules import Schedule
from ssl_trainers.models.catalog import BackboneName
from ssl_trainers.models.heads.projection import projection_head
from ssl_trainers.trainers.joint_embedding.base import JointEmbedding, JointEmbeddingConfig
from ssl_trainers.utils.deferred import Tensor, ops


class PredictorConfig(JointEmbeddingConfig):
    model: BackboneName = "dctnet"
    learning_rate: float = 2e-2
    weight_decay: float = 2e-3
    projector: tuple[int, ...] = (256, 64)
    predictor_units: int = setting(256, "units in the predictor's hidden layer", at_least=1)
    predictor_speed: float = setting(10.0, "multiplies the predictor's rate and decay", above=0)


ConfigT = TypeVar("ConfigT", bound=PredictorConfig)


class WithPredictor(JointEmbedding[ConfigT]):
    """The predictor is a part of its own, with its own rate and no teacher."""

    part_names = "encoder", "predictor"
    trial_settings: ClassVar[Mapping[str, Any]] = {"projector": [16, 8], "predictor_units": 16}

    def build_predictor(self, schedule: Schedule) -> Part:
        """Create `self.predictor`, which learns at --predictor-speed times `schedule`."""
        config, size = self.config, self.config.projector[-1]
        self.predictor = projection_head(size, [config.predictor_units, size], name="predictor")
        return replace(
            self.main_part("predictor", self.predictor),
            schedule=lambda step, total: config.predictor_speed * schedule(step, total),
        )

    def predict(self, z: Tensor) -> Tensor:
        """Return a prediction for each of the embeddings [B, views, D]."""
        rows = self.predictor(ops.reshape(z, (-1, z.shape[-1])), training=True)
        return ops.reshape(rows, z.shape)
