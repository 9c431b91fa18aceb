"""Caron et al., "Emerging Properties in Self-Supervised Vision Transformers", ICCV 2021. Centring
keeps the teacher from choosing one prototype for all images, and sharpening from choosing none.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

from ssl_trainers import models
from ssl_trainers.core.config.settings import setting
from ssl_trainers.core.method.batch import Batch, Outcome
from ssl_trainers.core.method.parts import Part
from ssl_trainers.losses.joint_embedding import dino_loss
from ssl_trainers.trainers.joint_embedding.clustering import Clustering, ClusteringConfig
from ssl_trainers.utils.deferred import ops

_FIRST_TEACHER_TEMPERATURE = 0.04
_TEMPERATURE_WARMUP = 0.1  # share of the run


class DINOConfig(ClusteringConfig):
    student_temperature: float = setting(
        0.2, "τ_s, the temperature of the student's softmax", above=0
    )
    teacher_temperature: float = setting(
        0.02, f"τ_t; one above {_FIRST_TEACHER_TEMPERATURE} is reached from there", above=0
    )
    teacher_momentum: float = setting(
        0.97, "λ of the teacher at first; it rises to 1", at_least=0, at_most=1
    )
    centre_momentum: float = setting(0.5, "m of the teacher's centre", at_least=0, below=1)


class DINO(Clustering[DINOConfig]):
    """Sort the views of an image into the prototypes that a slowly following teacher picks."""

    trial_settings: ClassVar[Mapping[str, Any]] = {"projector": [16, 8], "prototypes": 16}

    def build_model(self) -> list[Part]:
        config = self.config
        self.head = models.Prototypes(config.projector[-1], config.prototypes, name="prototypes")
        student = self.main_part("encoder", *self.build_encoder(), self.head)
        return [replace(student, teacher_momentum=config.teacher_momentum)]

    def compute_losses(self, batch: Batch) -> Outcome:
        config = self.config
        x = self.draw_views(batch)
        with batch.as_teacher():
            t = self.head(self.embed(x)[0])
        warmed = ops.minimum(batch.progress / _TEMPERATURE_WARMUP, 1.0)
        first = min(_FIRST_TEACHER_TEMPERATURE, config.teacher_temperature)
        tau = first + warmed * (config.teacher_temperature - first)
        log_p = ops.log_softmax(self.head.centred(t, config.centre_momentum) / tau)

        local_z = self.embed_local_views(batch)
        z, maps = self.embed(x)
        s = self.head(ops.concatenate([z, *local_z], axis=1))

        loss = dino_loss(s / config.student_temperature, p := ops.exp(log_p))
        scalars = {"losses/dino": loss, "teacher/entropy": -ops.mean(ops.sum(p * log_p, axis=-1))}
        return self._outcome(loss, scalars, x, batch.from_all_towers(z), maps)
