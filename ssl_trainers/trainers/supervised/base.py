"""The methods that learn from labels share this base."""

from abc import abstractmethod
from dataclasses import dataclass

from ssl_trainers.core.config.method import Config
from ssl_trainers.core.config.settings import setting
from ssl_trainers.core.method.base import ConfigT
from ssl_trainers.core.method.batch import Batch
from ssl_trainers.core.method.data_spec import DataSpec
from ssl_trainers.datasets.image_set import DataInfo, ImageSet
from ssl_trainers.datasets.labels.folds import FOLDS, with_groups
from ssl_trainers.datasets.labels.noise import with_label_noise
from ssl_trainers.datasets.sampling.draws import few_labels, few_per_class
from ssl_trainers.evaluators.base import Evaluator
from ssl_trainers.evaluators.classification import Classification
from ssl_trainers.evaluators.features import FeatureQuality
from ssl_trainers.tasks.base import Task
from ssl_trainers.tasks.classes import Classes
from ssl_trainers.tasks.registry import task_of
from ssl_trainers.trainers.base import Trainer
from ssl_trainers.utils.deferred import Tensor
from ssl_trainers.utils.errors import UserError


class LabelsConfig(Config):
    labels_per_class: int | None = setting(
        None, "train on only this many images of each class", at_least=1
    )
    labels: int | None = setting(None, "train on only this many labelled images", at_least=1)
    held_out_fold: int | None = setting(None, "leave out this one of the --folds", at_least=1)
    folds: int = setting(FOLDS, "the number of folds for --held-out-fold", at_least=2)
    group_by: str | None = setting(None, "a manifest's column, whose groups no fold divides")
    label_noise: float = setting(
        0.0, "give this share of each class a wrong label, as a test", at_least=0, at_most=1
    )

    def make_task(self) -> Task:
        return Classes()

    def chosen_from(self, images: ImageSet) -> ImageSet:
        """Return the examples to train on, with their targets."""
        task = self.make_task()
        kept = with_groups(task.with_targets(images), self.group_by)
        if fold := self.held_out_fold:
            if fold > len(folds := task.folds(kept, self.folds, self.seed)):
                raise UserError(
                    f"{kept.source} gives {len(folds)} folds. Lower --held-out-fold {fold}."
                )
            kept = kept.subset(folds[fold - 1][0])
        few = few_labels(
            few_per_class(kept, self.labels_per_class, self.seed), self.labels, self.seed
        )
        return task.training_examples(with_label_noise(few, self.label_noise, self.seed))


@dataclass
class ChosenLabels(DataSpec[LabelsConfig]):
    def __post_init__(self) -> None:
        if self.opening is None:
            self.opening = self.config.make_task().opening

    def training_examples(self, images: ImageSet) -> ImageSet:
        return self.config.chosen_from(images)

    def evaluation_examples(self, images: ImageSet, trained_on: DataInfo) -> ImageSet:
        return self.config.make_task().with_targets(images, trained_on)


class ClassWeightsConfig(Config):
    class_weights: bool = setting(False, "weigh the loss so that every class counts alike")

    def classification_loss(self, logits: Tensor, labels: Tensor, data: DataInfo) -> Tensor:
        return Classes(class_weights=self.class_weights).loss(logits, labels, data)


class Classifier(Trainer[ConfigT]):
    needs_labels = True

    @abstractmethod
    def probabilities(self, batch: Batch) -> Tensor:
        """Return [B, classes] for whole examples."""

    def evaluators(self) -> list[Evaluator]:
        return [Classification(), FeatureQuality(uses_any_labels=task_of(self).has_classes)]

    def outputs(self, batch: Batch) -> dict[str, Tensor]:
        return {f"labels/{task_of(self).output_name}": self.probabilities(batch)}
