"""Hinton, Vinyals and Dean, "Distilling the Knowledge in a Neural Network" (2015), with the
standardised features of Ranzinger et al., "PHI-S" (2024): L = ‖g(f(x̃)) − (t − μ)/σ‖² + λ·H(p, q).

The teacher sees each image x once, and gives features t and, if it is a classifier, answers p. The
student f sees a new view x̃ in every step.
"""

from collections.abc import Mapping
from functools import cached_property

from ssl_trainers import models
from ssl_trainers.core.config.method import OptimizerName
from ssl_trainers.core.config.settings import setting
from ssl_trainers.core.method.batch import Batch, Montage, Outcome
from ssl_trainers.core.method.parts import Part
from ssl_trainers.core.optimization.optimizers import Adam
from ssl_trainers.datasets.image_set import DataInfo
from ssl_trainers.evaluators.base import Evaluator
from ssl_trainers.evaluators.classification import Classification
from ssl_trainers.evaluators.features import FeatureQuality
from ssl_trainers.losses import mean_squared_error
from ssl_trainers.models.catalog import FEATURES, BackboneName
from ssl_trainers.preprocess.distortions import random_resized_crop
from ssl_trainers.tasks.base import Task
from ssl_trainers.trainers.base import Trainer
from ssl_trainers.trainers.distill.fidelity import Fidelity
from ssl_trainers.trainers.distill.taught import (
    TEACHER_ANSWERS,
    TEACHER_FEATURES,
    TEACHER_LAYER,
    TEACHER_MOMENTS,
    TaughtConfig,
    TaughtImages,
    TeacherInfo,
)
from ssl_trainers.utils.deferred import Tensor, ops


class DistillConfig(TaughtConfig):
    model: BackboneName = "dctnet"
    optimizer: OptimizerName = "muon"
    learning_rate: float = 1e-2
    momentum: float = 0.8
    warmup: float = 0.03
    weight_decay: float = 1e-3
    head_learning_rate: float = setting(3e-3, "the rate of the heads, which follow Adam", above=0)
    answer_weight: float = setting(1.0, "λ, the weight of a classifier's answers", at_least=0)
    min_crop_area: float = setting(0.7, "least share of the image in a view", above=0, at_most=1)


class Distill(Trainer[DistillConfig]):
    """Give the features of any encoder, and the answers of a classifier, without labels."""

    data_spec_class = TaughtImages
    own_layers = (TEACHER_LAYER,)
    gains_by_cpu_bfloat16 = True

    def __init__(self, config: DistillConfig, data: DataInfo) -> None:
        super().__init__(config, data)
        self.teacher = TeacherInfo.of(data)
        if self.teacher.answers:  # Only the student of a classifier offers that protocol.
            self.probabilities = self._probabilities

    @cached_property
    def task(self) -> Task:
        return self.config.make_task()

    def build_model(self) -> list[Part]:
        self.build_backbone()
        (features,) = self.map_shapes(self.data.height, self.data.width)[FEATURES]
        self.moments = models.Moments(self.teacher.features, name=TEACHER_MOMENTS)
        self.projector = models.dense_head("projector", features, self.teacher.features)
        heads = [self.projector]
        if self.teacher.answers:
            self.head = models.dense_head("head", features, len(self.task.names(self.data)))
            heads.append(self.head)
        student = self.main_part("student", self.backbone)
        # Muon would spend longer on the projector's wide kernel than the step on the images.
        return [
            student,
            Part("heads", heads, Adam(self.config.head_learning_rate), student.schedule),
            Part("moments", [self.moments], optimizer=None),
        ]

    def compute_losses(self, batch: Batch) -> Outcome:
        maps = self.backbone(x := self.draw_view(batch), training=True)
        t = self.moments.standardised(batch.annotations[TEACHER_FEATURES])
        loss = mean_squared_error(self.projector(maps[FEATURES]), t)
        scalars = {"losses/features": loss}
        if self.teacher.answers:
            logits, p = self.head(maps[FEATURES]), batch.annotations[TEACHER_ANSWERS]
            scalars["losses/answers"] = self.answer_loss(logits, p)
            loss += self.config.answer_weight * scalars["losses/answers"]
        return Outcome({"student": loss, "heads": loss}, scalars, {"imgs/views": Montage(x)}, maps)

    def answer_loss(self, logits: Tensor, p: Tensor) -> Tensor:
        if self.task.has_classes:
            return -ops.mean(ops.sum(p * ops.log_softmax(logits), axis=-1))
        return self.task.loss(logits, p, self.data)

    def draw_view(self, batch: Batch) -> Tensor:
        """Views stay close to the whole image, for which the teacher's outputs hold."""
        config, size = self.config, batch.images.shape[1:3]
        areas = config.min_crop_area, 1.0
        x = random_resized_crop(batch.images, batch.random, size, areas, mirror=config.mirror)
        return config.reorient(x, batch.random)

    def feature_maps(self, images: Tensor) -> Mapping[str, Tensor]:
        maps = self.backbone(images)
        return {**maps, TEACHER_LAYER: self.moments(self.projector(maps[FEATURES]))}

    def _probabilities(self, batch: Batch) -> Tensor:
        return self.task.activation(self.head(self.backbone(batch.images)[FEATURES]), self.data)

    def evaluators(self) -> list[Evaluator]:
        on_labels = [Classification()] if self.teacher.answers else []
        return [Fidelity(), *on_labels, FeatureQuality(uses_any_labels=self.task.has_classes)]
