"""The default task, in which each example belongs to one class."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ssl_trainers.core.method.batch import Batch
from ssl_trainers.datasets.image_set import UNLABELLED, DataInfo, ImageSet
from ssl_trainers.datasets.labels.folds import groups_of
from ssl_trainers.losses.classification import balancing_weights, correct, cross_entropy
from ssl_trainers.metrics.classification import ClassificationScores, classification_scores
from ssl_trainers.metrics.scores import Rows, Scores
from ssl_trainers.tasks import classifiers
from ssl_trainers.tasks.base import Probe, Task
from ssl_trainers.tasks.confusion import plot_confusion
from ssl_trainers.utils.deferred import Tensor, ops


@dataclass
class Classes(Task):
    """The targets are a set's own `labels`. Each field is the flag of the same name."""

    metric = "accuracy"
    has_classes = True
    output_name = "probabilities"
    loss_name = "softmax_loss"

    class_weights: bool = False
    mode: str = "linear"  # of probes; or knn
    neighbours: int | None = None
    all_classes: bool = False

    def names(self, data: DataInfo) -> Sequence[str]:
        return data.classes

    def read_targets(self, images: ImageSet) -> np.ndarray:
        labels = np.full(len(images.names), UNLABELLED)
        labels[images.rows] = images.labels
        return labels

    def with_targets(self, images: ImageSet, trained_on: DataInfo | None = None) -> ImageSet:
        return images.labelled_like(trained_on.classes) if trained_on else images.labelled()

    def targets(self, images: ImageSet) -> np.ndarray:
        return images.labels

    def batch_targets(self, batch: Batch) -> Tensor:
        return batch.labels

    def loss(self, outputs: Tensor, targets: Tensor, data: DataInfo) -> Tensor:
        weights = balancing_weights(data.class_counts) if self.class_weights else None
        return cross_entropy(outputs, targets, weights)

    def activation(self, outputs: Tensor) -> Tensor:
        return ops.softmax(outputs)

    def batch_summaries(
        self, outputs: Tensor, targets: Tensor
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        scalars = {"accuracy/train_accuracy": ops.mean(correct(outputs, targets))}
        return scalars, {"labels": targets, "predictions": ops.argmax(outputs, axis=-1)}

    def fit_probe(self, features: np.ndarray, images: ImageSet, seed: int) -> Probe:
        fit, values = classifiers.fitter(self.mode, self.class_weights)
        values = [self.neighbours] if self.neighbours else values
        fitted = classifiers.fit_tuned(
            fit, values, features, images.labels, seed, groups_of(images), self.class_weights
        )
        missing = len(images.classes) - 1 - images.labels.max()  # A fold may lack the last classes.
        return Probe(
            lambda queries: np.pad(fitted.predict(queries), ((0, 0), (0, missing))),
            {"neighbours" if self.mode == "knn" else "penalty": fitted.setting},
            fitted.validation_score,
            fitted.predict,
        )

    def decode(self, predictions: np.ndarray) -> np.ndarray:
        return predictions.argmax(axis=1)

    def metrics(self, targets: np.ndarray, predictions: np.ndarray) -> Mapping[str, float]:
        return {"accuracy": float(np.mean(predictions == targets))}

    def scores(self, rows: Rows) -> Scores:
        return ClassificationScores(*rows)

    def summary(self, scores: Scores, data: DataInfo) -> dict[str, Any]:
        return classification_scores(scores, data.classes)

    def plot(self, stem: Path, panels: Mapping[str, Scores], data: DataInfo) -> None:
        pairs = {title: (scores.targets, scores.predictions) for title, scores in panels.items()}
        plot_confusion(stem, pairs, data.classes)

    def columns(self, predictions: np.ndarray, data: DataInfo) -> dict[str, list[Any]]:
        rounded = predictions.astype(np.float64).round(6)
        columns = {
            "class": [data.classes[number] for number in self.decode(predictions)],
            "probability": rounded.max(axis=1).tolist(),
        }
        if self.all_classes:
            columns |= {f"p({name})": rounded[:, n].tolist() for n, name in enumerate(data.classes)}
        return columns
