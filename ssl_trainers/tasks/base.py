"""The base class of tasks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ssl_trainers.core.method.batch import Batch
from ssl_trainers.datasets.image_set import TARGETS, DataInfo, ImageSet
from ssl_trainers.datasets.labels.folds import FOLDS, groups_of, stratified_folds
from ssl_trainers.datasets.sources.manifest import MANIFEST_SUFFIXES, manifest_column
from ssl_trainers.metrics.scores import BootstrapScores, Rows, Scores
from ssl_trainers.utils.deferred import Tensor
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.tables import write_csv

Predictor = Callable[[np.ndarray], np.ndarray]  # from features [N, D] to predictions [N, outputs]


class Probe(NamedTuple):
    """A model that was fitted to fixed features."""

    predict: Predictor
    chosen: dict[str, float]  # the settings that were tuned
    validation_score: float | None  # on held-out training examples, if any could be spared
    model: object = None  # what `predict` calls, if that shows its weights


class Task(ABC):
    """A kind of target. A subclass names its `metric`, and writes the four abstract methods."""

    metric: ClassVar[str]  # the headline among `metrics`; higher is better
    has_classes: ClassVar[bool] = False  # whether the flags that speak of classes apply
    output_name: ClassVar[str] = "predictions"  # in exported networks and `evaluate --outputs`
    loss_name: ClassVar[str] = "task_loss"  # in the logs

    @abstractmethod
    def names(self, data: DataInfo) -> Sequence[str]:
        """Name each of the network's outputs."""

    @abstractmethod
    def read_targets(self, images: ImageSet) -> np.ndarray:
        """Return a target for each of `images.names`, or raise a UserError."""

    @abstractmethod
    def loss(self, outputs: Tensor, targets: Tensor, data: DataInfo) -> Tensor:
        """Return the mean loss of the head's outputs for a batch."""

    @abstractmethod
    def metrics(self, targets: np.ndarray, predictions: np.ndarray) -> Mapping[str, float]:
        """Return named figures for a whole set."""

    # Targets

    @staticmethod
    def column(images: ImageSet, name: str) -> np.ndarray:
        """Return a manifest's column as text, or a data set's values under this key."""
        if name in images.annotations:
            return np.asarray(images.annotations[name])
        if not images.source.lower().endswith(MANIFEST_SUFFIXES):
            raise UserError(
                f"{images.source} has no '{name}'. Give a manifest with the header path,{name}."
            )
        return np.array(manifest_column(Path(images.source), name))

    def with_targets(self, images: ImageSet, trained_on: DataInfo | None = None) -> ImageSet:
        """Return a training set, or a set on which to test what was `trained_on` another.

        Folds are stratified by `labels`, so by default all examples get the same one.
        """
        try:
            targets = np.asarray(self.read_targets(images), np.float32)
        except ValueError as error:
            raise UserError(f"The targets of {images.source} cannot be read: {error}.") from None
        if targets.shape[:1] != (len(images.names),) or not np.isfinite(targets).all():
            raise UserError(f"{images.source} needs a finite target for each of its {images.noun}.")
        annotations = images.annotations | {TARGETS: targets}
        return replace(images, annotations=annotations, labels=0 * images.labels, classes=())

    def targets(self, images: ImageSet) -> np.ndarray:
        """Return the targets of a set that `with_targets` has prepared."""
        return images.annotations[TARGETS][images.rows]

    def batch_targets(self, batch: Batch) -> Tensor:
        return batch.annotations[TARGETS]

    # Networks

    def build_head(self, dense_head: Callable[[int], Any], data: DataInfo) -> Any:
        """Return a model of the backbone's last map. `dense_head(outputs)` builds the usual one."""
        return dense_head(len(self.names(data)))

    def activation(self, outputs: Tensor) -> Tensor:
        """Turn the head's outputs into predictions, which are averaged over crops and tiles."""
        return outputs

    def batch_summaries(
        self, outputs: Tensor, targets: Tensor
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """Return the scalars and the histograms that training logs beside the loss."""
        return {}, {"targets": targets, "predictions": self.activation(outputs)}

    # Probes

    def fit_linear(self, features: np.ndarray, targets: np.ndarray) -> Predictor:
        """Fit a linear model to features [N, D]. Only `transfer` needs this."""
        raise UserError(
            f"{type(self).__name__} has no fit_linear, which 'transfer' needs. Write one, or "
            "fine-tune with 'train supervised --init'."
        )

    def fit_probe(self, features: np.ndarray, images: ImageSet, seed: int) -> Probe:
        """Fit a probe to the features of `images`. One fold scores it, to choose among layers."""
        targets, score = self.targets(images), None
        for train, held_out in stratified_folds(images.labels, FOLDS, seed, groups_of(images))[:1]:
            predictions = self.fit_linear(features[train], targets[train])(features[held_out])
            score = self.metrics(targets[held_out], self.decode(predictions))[self.metric]
        return Probe(self.fit_linear(features, targets), {}, score)

    # Results

    def decode(self, predictions: np.ndarray) -> np.ndarray:
        """Turn predictions into what `metrics` compares with the targets."""
        return predictions

    def scores(self, rows: Rows) -> Scores:
        """Return the metrics with their intervals, by default from a bootstrap."""
        return BootstrapScores(*rows, metrics=self.metrics)

    def summary(self, scores: Scores, data: DataInfo) -> dict[str, Any]:
        """Return the entries of results.json."""
        return scores.summary()

    def plot(self, stem: Path, panels: Mapping[str, Scores], data: DataInfo) -> None:  # noqa: B027
        """Draw the errors of the models that `panels` names. By default there is no plot."""

    def columns(self, predictions: np.ndarray, data: DataInfo) -> dict[str, list[Any]]:
        """Return the columns of `predict`'s table, by default one for each output."""
        rounded = [[float(f"{value:.7g}") for value in column] for column in predictions.T]
        return dict(zip(self.names(data), rounded, strict=True))

    def write_predictions(
        self, out: Path, images: ImageSet, predictions: np.ndarray, data: DataInfo
    ) -> None:
        write_csv(out, {"path": images.paths, **self.columns(predictions, data)})
