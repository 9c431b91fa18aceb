"""`supervised` learns any task from labels. With --init and --train-scopes, it fine-tunes."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal

from ssl_trainers import models
from ssl_trainers.core.config.method import architecture
from ssl_trainers.core.config.settings import setting
from ssl_trainers.core.method.batch import Batch, Montage, Outcome
from ssl_trainers.core.method.parts import Part
from ssl_trainers.evaluators.base import Evaluator
from ssl_trainers.evaluators.wrong_labels import Memorisation
from ssl_trainers.models.catalog import FEATURES
from ssl_trainers.preprocess.augment import padded_crop, random_mirror
from ssl_trainers.preprocess.views import central_crop, fixed_views, resize
from ssl_trainers.tasks.base import Task
from ssl_trainers.tasks.registry import TaskSettings, task_class, with_inferred_task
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


class SupervisedConfig(
    TaskSettings, EpochDecayConfig, LabelsConfig, ClassWeightsConfig, AugmentedConfig
):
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


class Supervised(Classifier[SupervisedConfig]):
    """Learn the images' own classes, or the targets of another --task."""

    data_spec_class = ChosenLabels
    head_reads_token = False  # in place of the last map

    @cached_property
    def task(self) -> Task:
        return self.config.make_task()

    @classmethod
    def with_settings_from_data(cls, given: Mapping[str, Any], source: str) -> dict[str, Any]:
        settings = with_inferred_task(given, source)
        return {**task_class(settings.get("task")).augmentation, **settings}

    def build_model(self) -> list[Part]:
        config = self.config
        self.size = self.data.height, self.data.width
        if side := config.padded_crop:
            if side > min(self.size):
                raise UserError(f"--padded-crop is larger than the images' {min(self.size)} px.")
            self.size = side, side
        self.build_backbone()
        self.head = self.task.build_head(
            self._dense_head, self._in_order(self.map_shapes(*self.size)), self.data
        )
        return [self.main_part("classifier", self.backbone, self.head)]

    def _dense_head(self, outputs: int) -> Any:
        if self.config.head == "standard":
            self.head_reads_token = architecture(self.config).family.classifies_by_token
            return standard_head(self, "head", self.size, outputs)
        shape = self.map_shapes(*self.size)[last_layer(self.config)]
        return models.classifier_head("head", shape, outputs, flatten=self.config.head == "flatten")

    def compute_losses(self, batch: Batch) -> Outcome:
        config, task, same_draws = self.config, self.task, copy(batch.random)
        x = self.augmented(batch)
        batch = task.moved(batch, lambda targets: config.move(targets, same_draws))
        maps = self.backbone(x, training=True)
        layers, last = self._for_head(maps), last_layer(config)
        if config.dropout:
            if getattr(self.head, "input_shape", (0, 0))[1] is None:  # It reads the map's mean.
                layers[last] = ops.mean(layers[last], axis=(1, 2), keepdims=True)
            layers[last] = batch.random.dropout(layers[last], config.dropout)
        logits = self.head(task.head_input(layers, x), training=True)
        loss = self.loss(logits, batch)
        scalars, histograms, images = task.summaries(
            x, logits, task.batch_targets(batch), self.data
        )
        scalars = {f"losses/{task.loss_name}": loss, **scalars}
        return Outcome(
            {"classifier": loss}, scalars, {"imgs/train": Montage(x), **images}, maps, histograms
        )

    def _in_order(self, by_layer: Mapping[str, Any]) -> dict[str, Any]:
        return {layer: by_layer[layer] for layer in architecture(self.config).layers}

    def _for_head(self, maps: Mapping[str, Tensor]) -> dict[str, Tensor]:
        layers = self._in_order(maps)
        if self.head_reads_token:  # as a map of one cell
            token = maps[FEATURES]
            layers[last_layer(self.config)] = ops.reshape(token, (-1, 1, 1, token.shape[-1]))
        return layers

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
        outputs = self.head(self.task.head_input(self._for_head(self.backbone(x)), x))
        return {layer: self.task.activation(outputs, self.data)}
