"""Chen, Xie and He, "An Empirical Study of Training Self-Supervised Vision Transformers", ICCV
2021 (MoCo v3): L = ctr(q₁, k₂) + ctr(q₂, k₁). The keys k come from a moving average of the
encoder, and those of the global batch are the negatives, so there is no queue.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

from ssl_trainers.core.config.method import architecture
from ssl_trainers.core.config.settings import setting
from ssl_trainers.core.method.batch import Batch, Outcome
from ssl_trainers.core.method.parts import Part
from ssl_trainers.losses.joint_embedding import info_nce_loss
from ssl_trainers.trainers.joint_embedding.base import SMALLEST_TRIAL
from ssl_trainers.trainers.joint_embedding.predictor import PredictorConfig, WithPredictor


class MoCoConfig(PredictorConfig):
    projector: tuple[int, ...] = (256, 128)
    predictor_speed: float = 1.0
    temperature: float = setting(0.2, "τ, which divides the cosines", above=0)
    teacher_momentum: float = setting(
        0.9, "m of the key encoder at first; it rises to 1", at_least=0, at_most=1
    )
    freeze_patches: bool = setting(True, "leave a transformer's patch projection as it starts")


class MoCo(WithPredictor[MoCoConfig]):
    """Find the other view of an image among a slowly following copy's embeddings (MoCo v3)."""

    projector_ends_with_norm = True
    trial_settings: ClassVar[Mapping[str, Any]] = {**SMALLEST_TRIAL, "predictor_units": 16}

    def build_model(self) -> list[Part]:
        config = self.config
        encoder = self.main_part("encoder", *self.build_encoder())
        if config.freeze_patches and architecture(config).family.can_skip_patches:
            patches = self.backbone.get_layer("patches")
            getattr(patches, "conv", patches).trainable = False  # not its tokens and positions
        return [
            replace(encoder, teacher_momentum=config.teacher_momentum),
            self.build_predictor(encoder.schedule),
        ]

    def compute_losses(self, batch: Batch) -> Outcome:
        tau, x = self.config.temperature, self.draw_views(batch)
        z, maps = self.embed(x)
        q = self.predict(z)
        with batch.as_teacher():
            k, _ = self.embed(x)
        ctr = 2 * tau * info_nce_loss(batch.from_all_towers(q), batch.from_all_towers(k), tau)
        loss = 2 * ctr  # Each view is the query once.
        return self._outcome(loss, {"losses/moco": loss}, x, batch.from_all_towers(z), maps)
