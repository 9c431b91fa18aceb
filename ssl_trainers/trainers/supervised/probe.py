"""The run that `transfer` keeps of a linear or kNN probe: a frozen backbone and a fitted head."""

from dataclasses import replace
from functools import cached_property
from typing import Literal, TypeVar

from ssl_trainers import models
from ssl_trainers.core.config.settings import setting
from ssl_trainers.core.method.batch import Batch, Outcome
from ssl_trainers.core.method.encoder import as_vectors
from ssl_trainers.core.method.parts import Part
from ssl_trainers.models.catalog import FEATURES
from ssl_trainers.preprocess.views import fixed_views
from ssl_trainers.tasks.base import Task
from ssl_trainers.tasks.classifiers import TEMPERATURE
from ssl_trainers.tasks.registry import TaskSettings
from ssl_trainers.trainers.supervised.base import ChosenLabels, Classifier, LabelsConfig
from ssl_trainers.utils.deferred import Tensor


class ProbeConfig(TaskSettings, LabelsConfig):
    layer: str = setting(FEATURES, "the layer that the head reads")
    pool: bool = setting(True, "average its map down to about 1,000 values")
    features: int = setting(1, "the number of values that the head reads", at_least=1)
    neighbours: int | None = setting(None, "voters of a kNN head; without, it is linear", above=0)
    activation: Literal["linear", "sigmoid", "softmax"] = setting("softmax", "of a linear head")
    test_crop: float = setting(1.0, "central share of each side that is tested", above=0, at_most=1)


ProbeConfigT = TypeVar("ProbeConfigT", bound=ProbeConfig)


class FittedProbe(Classifier[ProbeConfigT]):
    @cached_property
    def task(self) -> Task:
        return self.config.make_task()

    @property
    def probed(self) -> tuple[str, bool]:
        return self.config.layer, self.config.pool

    def build_model(self) -> list[Part]:
        config, outputs = self.config, len(self.task.names(self.data))
        if config.neighbours:
            shape = config.features, self.data.count, outputs
            self.head = models.neighbours_head(
                *shape, config.neighbours, TEMPERATURE, not self.task.has_classes
            )
        else:
            self.head = models.linear_head(config.features, outputs, config.activation)
        return [Part("classifier", [self.build_backbone(), self.head], optimizer=None)]

    def compute_losses(self, batch: Batch) -> Outcome:
        return Outcome({})

    def probabilities(self, batch: Batch) -> Tensor:
        maps = self.feature_maps(batch.images)
        return self.classify_features(as_vectors(maps[self.config.layer], self.config.pool))

    def classify_features(self, features: Tensor) -> Tensor:
        return self.head(features)


class ImageProbe(FittedProbe[ProbeConfig]):
    data_spec_class = ChosenLabels

    def probabilities(self, batch: Batch) -> Tensor:
        (centre,) = fixed_views(batch.images.shape[1:3], self.config.test_crop)
        return super().probabilities(replace(batch, images=centre.cut(batch.images)))

    def classify_crops(self, batch: Batch) -> dict[str, Tensor]:
        return {self.config.layer: super().probabilities(batch)}
