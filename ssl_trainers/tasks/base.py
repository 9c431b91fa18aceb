"""The base class of tasks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ssl_trainers.core.method.batch import Batch, Montage
from ssl_trainers.core.state.earlier_outputs import write_prediction_table
from ssl_trainers.core.state.output_guard import results_file
from ssl_trainers.datasets.image_set import TARGETS, UNLABELLED, DataInfo, ImageSet
from ssl_trainers.datasets.labels.columns import Column, columns_of
from ssl_trainers.datasets.labels.folds import FOLDS, Fold, groups_of, stratified_folds
from ssl_trainers.datasets.sources.class_names import plain_label
from ssl_trainers.datasets.sources.listing import Listing
from ssl_trainers.metrics.intervals import Limits
from ssl_trainers.metrics.scores import BootstrapScores, Rows, Scores
from ssl_trainers.tasks.linear import Linear, Predictor
from ssl_trainers.utils.deferred import Tensor
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.files import PathLike

Model = Callable[[ImageSet], np.ndarray]  # from images to predictions [N, ...]
ANY_TARGET = "target"
CROP_SETTINGS = ("crop", "test_crop", "ten_crop", "padded_crop", "per_tile")


class Probe(NamedTuple):
    """A model that was fitted to fixed features."""

    predict: Predictor
    chosen: dict[str, float]  # the settings that were tuned
    validation_score: float | None  # on held-out training examples, if any could be spared
    model: object = None  # what `predict` calls, if that shows its weights
    learned: Mapping[str, Any] = {}  # what `decode` needs beside the model, such as thresholds


class Tested(NamedTuple):
    """The rows of `scores` are those of each part in turn: a test set, with its model if kept."""

    scores: Scores
    parts: Sequence[tuple[ImageSet, Model | None]] = ()


class Summaries(NamedTuple):
    scalars: Mapping[str, Tensor] = {}
    histograms: Mapping[str, Tensor] = {}
    images: Mapping[str, Montage] = {}


class Task(ABC):
    """A kind of target. A subclass names its `metric`, and writes the four abstract methods.

    If it is a dataclass, each field gets the command's setting of the same name.
    """

    metric: ClassVar[str]  # the headline among `metrics`; higher is better
    limits: ClassVar[Mapping[str, Limits]] = {}  # of the metrics, for their intervals
    has_classes: ClassVar[bool] = False  # whether the targets are a set's own `labels`
    is_dense: ClassVar[bool] = False  # whether each pixel has a target
    accepts: ClassVar[Collection[str]] = CROP_SETTINGS  # of the settings that only some tasks take
    augmentation: ClassVar[Mapping[str, Any]] = {}  # defaults for training, which keep the target
    output_name: ClassVar[str] = "predictions"  # in exported networks and `evaluate --outputs`
    loss_name: ClassVar[str] = "task_loss"  # in the logs
    plot_name: ClassVar[str] = "errors"

    @abstractmethod
    def read_targets(self, images: ImageSet) -> np.ndarray:
        """Return a target for each of `images.names`, or raise a UserError."""

    @abstractmethod
    def names(self, data: DataInfo) -> Sequence[str]:
        """Name each of the network's outputs."""

    @abstractmethod
    def loss(self, outputs: Tensor, targets: Tensor, data: DataInfo) -> Tensor:
        """Return the mean loss of the head's outputs for a batch."""

    @abstractmethod
    def metrics(self, targets: np.ndarray, predictions: np.ndarray) -> Mapping[str, float]:
        """Return named figures for a whole set."""

    # Targets

    @classmethod
    def recognises(cls, source: Path, columns: Sequence[Column]) -> str | None:
        """Say why data with these columns of targets can mean no other task, if that is so."""
        return None

    @staticmethod
    def column(images: ImageSet, name: str) -> np.ndarray:
        """Return a manifest's column as text, or a data set's values under this key."""
        if name in images.annotations:
            return np.asarray(images.annotations[name])
        column = columns_of(images, [name])[0]
        if "" in column.cells:
            raise column.error(column.cells.index(""), "is empty. Fill it in.")
        return np.array(list(map(plain_label, column.cells)))

    @property
    def opening(self) -> Mapping[str, bool]:
        """Return the options of `open_images` that this task's data needs."""
        return {"with_classes": False}

    def listed_labels(self, source: str, listing: Listing) -> Sequence[str]:
        """Before any file is read, give each its class, ANY_TARGET, or NO_CLASS if it has none."""
        return [ANY_TARGET] * len(listing.names)

    def with_targets(self, images: ImageSet, trained_on: DataInfo | None = None) -> ImageSet:
        """Return a training set, or a set on which to test what was `trained_on` another."""
        try:
            targets = np.asarray(self.read_targets(images), np.float32)
        except ValueError as error:
            raise UserError(f"The targets of {images.source} cannot be read: {error}.") from None
        if targets.shape[:1] != (len(images.names),) or not np.isfinite(targets).all():
            raise UserError(f"{images.source} needs a finite target for each of its {images.noun}.")
        return attached(images, targets, {})

    def targets(self, images: ImageSet) -> np.ndarray:
        """Return the targets of a set that `with_targets` has prepared."""
        return images.annotations[TARGETS][images.rows]

    def folds(self, images: ImageSet, count: int, seed: int) -> list[Fold]:
        """Return up to `count` folds that divide no group, by default stratified by `labels`."""
        return stratified_folds(images.labels.clip(0), count, seed, groups_of(images))

    # Networks

    def training_examples(self, images: ImageSet) -> ImageSet:
        """Add what a network needs to the very examples that it is trained on."""
        return images

    def batch_targets(self, batch: Batch) -> Tensor:
        return batch.annotations[TARGETS]

    def moved(self, batch: Batch, move: Callable[[Tensor], Tensor]) -> Batch:
        """Let the targets follow the augmentation. `move` crops and flips maps [B, H, W, C]."""
        return batch

    def build_head(
        self, dense_head: Callable[[int], Any], shapes: Mapping[str, Sequence[int]], data: DataInfo
    ) -> Any:
        """Return a model of `head_input`. `dense_head(outputs)` builds the usual one."""
        return dense_head(len(self.names(data)))

    def head_input(self, maps: Mapping[str, Tensor], images: Tensor) -> Any:
        """Choose from the backbone's maps, which run from its first layer to its last."""
        return list(maps.values())[-1]

    def activation(self, outputs: Tensor, data: DataInfo) -> Tensor:
        """Turn the head's outputs into predictions, which are averaged over crops and tiles."""
        return outputs

    def summaries(
        self, images: Tensor, outputs: Tensor, targets: Tensor, data: DataInfo
    ) -> Summaries:
        """Return what training logs of a batch, beside its loss."""
        return Summaries(histograms={"predictions": self.activation(outputs, data)})

    # Probes

    def fit_linear(self, features: np.ndarray, targets: np.ndarray) -> Predictor:
        """Fit a plain linear model to features [N, D], for probes and for `fit`'s table."""
        raise UserError(
            f"{type(self).__name__} has no fit_linear, which a linear probe needs. Write one, or "
            "give --mode finetune."
        )

    def fit_probe(self, features: np.ndarray, images: ImageSet, seed: int) -> Probe:
        """Fit a probe to the features of `images`. One fold scores it, to choose among layers."""
        targets, score = self.targets(images), None
        for train, held_out in self.folds(images, FOLDS, seed)[:1]:
            predictions = self.fit_linear(features[train], targets[train])(features[held_out])
            decoded = self.decode(predictions, images.info())
            score = self.metrics(targets[held_out], decoded)[self.metric]
        return Probe(self.fit_linear(features, targets), {}, score)

    def calibrated(
        self, estimates: np.ndarray, targets: np.ndarray
    ) -> tuple[Linear, dict[str, Any]]:
        """Turn `fit`'s least-squares estimates for held-out examples into predictions.

        Returns the map from one to the other, and what `decode` needs beside it.
        """
        return Linear(np.eye(count := estimates.shape[1]), np.zeros(count), "linear"), {}

    # Results

    def decode(self, predictions: np.ndarray, data: DataInfo) -> np.ndarray:
        """Turn predictions into what `metrics` compares with the targets."""
        return predictions

    def test(self, model: Model, images: ImageSet, data: DataInfo) -> np.ndarray:
        """Return a row for each of `images` for `metrics`, from a model trained on `data`."""
        return self.decode(model(images), data)

    def scores(self, rows: Rows) -> Scores:
        """Return the metrics with their intervals, by default from a bootstrap."""
        return BootstrapScores(*rows, metrics=self.metrics, limits=self.limits)

    def summary(self, scores: Scores, data: DataInfo) -> dict[str, Any]:
        """Return the entries of results.json for a test set that `data` describes."""
        return scores.summary()

    def plot(self, stem: Path, panels: Mapping[str, Tested], data: DataInfo) -> None:  # noqa: B027
        """Draw the errors of the models that `panels` names. By default there is no plot."""

    def columns(self, predictions: np.ndarray, data: DataInfo) -> dict[str, list[Any]]:
        """Return the columns of `predict`'s table, by default one for each output."""
        rounded = [[float(f"{value:.7g}") for value in column] for column in predictions.T]
        return dict(zip(self.names(data), rounded, strict=True))

    def claim_output(self, out: PathLike, inputs: Sequence[object]) -> Path:
        """Check the place that `predict` is to write, before the work."""
        return results_file(out, "predict", inputs)

    def write_predictions(self, out: Path, model: Model, images: ImageSet, data: DataInfo) -> None:
        write_prediction_table(out, {"path": images.paths, **self.columns(model(images), data)})


def attached(images: ImageSet, targets: np.ndarray, info: dict[str, Any]) -> ImageSet:
    """Give a set `targets` [stored, ...] in place of its classes."""
    annotations = images.annotations | {TARGETS: targets.astype(np.float32)}
    labels = np.full_like(images.labels, UNLABELLED)
    return replace(images, annotations=annotations, labels=labels, classes=(), target_info=info)


def having_learned(data: DataInfo, learned: Mapping[str, Any]) -> DataInfo:
    return replace(data, target_info={**data.target_info, **learned})
