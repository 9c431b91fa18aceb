"""The default task, in which each example belongs to one class."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ssl_trainers.core.method.batch import Batch
from ssl_trainers.datasets.image_set import UNLABELLED, DataInfo, ImageSet
from ssl_trainers.datasets.labels.columns import Column, columns_of, table_columns
from ssl_trainers.datasets.labels.folds import groups_of
from ssl_trainers.datasets.loading.sets import number_classes
from ssl_trainers.datasets.sources.class_names import classes_of, plain_label
from ssl_trainers.datasets.sources.listing import Listing
from ssl_trainers.losses.classification import balancing_weights, correct, cross_entropy
from ssl_trainers.metrics.classification import ClassificationScores, classification_scores
from ssl_trainers.metrics.scores import Rows, Scores
from ssl_trainers.tasks import classifiers
from ssl_trainers.tasks.base import CROP_SETTINGS, Probe, Summaries, Task, Tested
from ssl_trainers.tasks.confusion import plot_confusion
from ssl_trainers.tasks.linear import Predictor
from ssl_trainers.tasks.regressors import plain_classifier
from ssl_trainers.utils.deferred import Tensor, ops
from ssl_trainers.utils.errors import UserError

_OWN_SETTINGS = (
    "labels_per_class",
    "class_weights",
    "label_noise",
    "all_classes",
    "neighbours",
    "augment",
)


@dataclass
class Classes(Task):
    """The targets are a set's own `labels`. Each field is the flag of the same name."""

    metric = "accuracy"
    has_classes = True
    accepts = (*CROP_SETTINGS, "target", *_OWN_SETTINGS)
    plot_name = "confusion"
    output_name = "probabilities"
    loss_name = "softmax_loss"

    target: tuple[str, ...] | None = None
    class_weights: bool = False
    mode: str = "linear"  # of probes; or knn
    neighbours: int | None = None
    all_classes: bool = False

    @property
    def opening(self) -> Mapping[str, bool]:
        return super().opening if self.target else {}

    def names(self, data: DataInfo) -> Sequence[str]:
        return data.classes

    def read_targets(self, images: ImageSet) -> np.ndarray:
        labels = np.full(len(images.names), UNLABELLED)
        labels[images.rows] = images.labels
        return labels

    def listed_labels(self, source: str, listing: Listing) -> Sequence[str]:
        if not (self.target and listing.table):
            return listing.classes
        return _classes_in(table_columns(listing.table, self.target))

    def with_targets(self, images: ImageSet, trained_on: DataInfo | None = None) -> ImageSet:
        if self.target:
            named = _classes_in(columns_of(images, self.target))
            labels, classes = number_classes([named[row] for row in images.rows.tolist()])
            images = replace(images, labels=labels, classes=classes)
        return images.labelled_like(trained_on.classes) if trained_on else images.labelled()

    def targets(self, images: ImageSet) -> np.ndarray:
        return images.labels

    def batch_targets(self, batch: Batch) -> Tensor:
        return batch.labels

    def loss(self, outputs: Tensor, targets: Tensor, data: DataInfo) -> Tensor:
        weights = balancing_weights(data.class_counts) if self.class_weights else None
        return cross_entropy(outputs, targets, weights)

    def activation(self, outputs: Tensor, data: DataInfo) -> Tensor:
        return ops.softmax(outputs)

    def summaries(
        self, images: Tensor, outputs: Tensor, targets: Tensor, data: DataInfo
    ) -> Summaries:
        scalars = {"accuracy/train_accuracy": ops.mean(correct(outputs, targets))}
        return Summaries(scalars, {"labels": targets, "predictions": ops.argmax(outputs, axis=-1)})

    def fit_linear(self, features: np.ndarray, targets: np.ndarray) -> Predictor:
        """Fit what a user would without us: scikit-learn's logistic regression, at its defaults."""
        model = plain_classifier(features, targets)
        return lambda queries: np.eye(targets.max() + 1, dtype=bool)[model.predict(queries)]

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

    def decode(self, predictions: np.ndarray, data: DataInfo) -> np.ndarray:
        return predictions.argmax(axis=1)

    def metrics(self, targets: np.ndarray, predictions: np.ndarray) -> Mapping[str, float]:
        return {"accuracy": float(np.mean(predictions == targets))}

    def scores(self, rows: Rows) -> Scores:
        return ClassificationScores(*rows)

    def summary(self, scores: Scores, data: DataInfo) -> dict[str, Any]:
        return classification_scores(scores, data.classes)

    def plot(self, stem: Path, panels: Mapping[str, Tested], data: DataInfo) -> None:
        pairs = {title: (one.targets, one.predictions) for title, (one, _) in panels.items()}
        plot_confusion(stem, pairs, data.classes)

    def columns(self, predictions: np.ndarray, data: DataInfo) -> dict[str, list[Any]]:
        rounded = predictions.astype(np.float64).round(6)
        columns = {
            "class": [data.classes[number] for number in self.decode(predictions, data)],
            "probability": rounded.max(axis=1).tolist(),
        }
        if self.all_classes:
            columns |= {f"p({name})": rounded[:, n].tolist() for n, name in enumerate(data.classes)}
        return columns


def _classes_in(columns: Sequence[Column]) -> list[str]:
    if len(columns) > 1:
        raise UserError("Classes are in one column. Give one --target, or --task tags or numbers.")
    return classes_of(list(map(plain_label, columns[0].cells)), columns[0].source)
