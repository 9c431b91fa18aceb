"""`supervised` learns any task from labels. With --init and --train-scopes, it fine-tunes."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Literal

from ssl_trainers import models
from ssl_trainers.core.config.settings import setting
from ssl_trainers.core.method.batch import Batch, Montage, Outcome
from ssl_trainers.core.method.parts import Part
from ssl_trainers.evaluators.base import Evaluator
from ssl_trainers.evaluators.wrong_labels import Memorisation
from ssl_trainers.preprocess.augment import padded_crop, random_mirror
from ssl_trainers.preprocess.views import central_crop, fixed_views, resize
from ssl_trainers.tasks.base import Task
from ssl_trainers.tasks.registry import TASK_HELP, find_task
from ssl_trainers.trainers.shared import (
    AugmentedConfig,
    EpochDecayConfig,
    last_layer,
    standard_head,
)
from ssl_trainers.trainers.supervised.base import (
    ChosenLabels,
    Classifier,
    ClassWeightsConfig,
    LabelsConfig,
)
from ssl_trainers.utils.deferred import Tensor, ops
from ssl_trainers.utils.errors import UserError


class SupervisedConfig(EpochDecayConfig, LabelsConfig, ClassWeightsConfig, AugmentedConfig):
    task: str | None = setting(None, TASK_HELP)
    learning_rate: float = 3e-3
    warmup: float = 0.05
    weight_decay: float = 1e-4
    min_crop_area: float = 0.6
    head: Literal["standard", "mean", "flatten"] = setting(
        "standard", "the backbone's usual head, or one dense layer on its mean or its whole map"
    )
    test_crop: float = setting(1.0, "central share of each side that is tested", above=0, at_most=1)
    dropout: float = setting(
        0.0, "share of the head's inputs that are dropped", at_least=0, below=1
    )
    padded_crop: int | None = setting(
        None, "augment by crops of this side after padding, and by wide contrast", at_least=8
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.task == "classes":  # The default has one spelling, because keys depend on it.
            object.__setattr__(self, "task", None)

    def make_task(self) -> Task:
        return find_task(self.task, self)


class Supervised(Classifier[SupervisedConfig]):
    """Learn the images' own classes, or the targets of another --task."""

    data_spec_class = ChosenLabels

    @cached_property
    def task(self) -> Task:
        return self.config.make_task()

    def build_model(self) -> list[Part]:
        config = self.config
        self.size = self.data.height, self.data.width
        if side := config.padded_crop:
            if side > min(self.size):
                raise UserError(f"--padded-crop is larger than the images' {min(self.size)} px.")
            self.size = side, side
        self.build_backbone()
        self.head = self.task.build_head(self._dense_head, self.data)
        return [self.main_part("classifier", self.backbone, self.head)]

    def _dense_head(self, outputs: int) -> Any:
        if self.config.head == "standard":
            return standard_head(self, "head", self.size, outputs)
        shape = self.map_shapes(*self.size)[last_layer(self.config)]
        return models.classifier_head("head", shape, outputs, flatten=self.config.head == "flatten")

    def compute_losses(self, batch: Batch) -> Outcome:
        config, x = self.config, self.augmented(batch)
        maps = self.backbone(x, training=True)
        h = maps[last_layer(config)]
        if config.dropout:
            is_mean = self.head.input_shape[1] is None  # which is then what is dropped
            h = ops.mean(h, axis=(1, 2), keepdims=True) if is_mean else h
            h = batch.random.dropout(h, config.dropout)
        logits = self.head(h, training=True)
        loss = self.loss(logits, batch)
        scalars, histograms = self.task.batch_summaries(logits, self.task.batch_targets(batch))
        scalars = {f"losses/{self.task.loss_name}": loss} | scalars
        return Outcome({"classifier": loss}, scalars, {"imgs/train": Montage(x)}, maps, histograms)

    def loss(self, logits: Tensor, batch: Batch) -> Tensor:
        return self.task.loss(logits, self.task.batch_targets(batch), self.data)

    def augmented(self, batch: Batch) -> Tensor:
        if not self.config.padded_crop:
            return self.config.augment(batch.images, batch.random)
        x = self.config.reorient(padded_crop(batch.images, batch.random, self.size), batch.random)
        return random_mirror(x, batch.random) if self.config.mirror else x

    def evaluators(self) -> list[Evaluator]:
        return super().evaluators() + ([Memorisation()] if self.config.label_noise else [])

    def probabilities(self, batch: Batch) -> Tensor:
        (centre,) = fixed_views(batch.images.shape[1:3], self.config.test_crop)
        (only,) = self.classify_crops(replace(batch, images=centre.cut(batch.images))).values()
        return only

    def classify_crops(self, batch: Batch) -> dict[str, Tensor]:
        layer, whole = last_layer(self.config), (self.data.height, self.data.width)
        x = central_crop(resize(batch.images, whole), self.size)  # all, but for --padded-crop
        return {layer: self.task.activation(self.head(self.backbone(x)[layer]))}
