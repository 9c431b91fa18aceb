"""Tags and numbers share this base. Their targets are columns, in which a cell may be unknown."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ssl_trainers.datasets.image_set import DataInfo, ImageSet
from ssl_trainers.datasets.labels.columns import Column, columns_of, table_columns
from ssl_trainers.datasets.labels.folds import FOLDS
from ssl_trainers.datasets.sources.columns import is_unknown
from ssl_trainers.datasets.sources.listing import NO_CLASS, Listing
from ssl_trainers.tasks.base import ANY_TARGET, CROP_SETTINGS, Probe, Task, attached, having_learned
from ssl_trainers.tasks.classifiers import ENOUGH_HELD_OUT, NEIGHBOURS, PENALTIES
from ssl_trainers.tasks.linear import Predictor
from ssl_trainers.tasks.regressors import neighbour_means
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import UserError, first_few

Info = dict[str, Any]  # the `names` of the outputs, the `columns` that were read, and so on


@dataclass
class TaskInColumns(Task):
    """The targets are float32 [N, outputs], with NaN where one is unknown."""

    accepts = (*CROP_SETTINGS, "target", "neighbours")

    target: tuple[str, ...] | None = None
    group_by: str | None = None
    mode: str = "linear"  # of probes; or knn
    neighbours: int | None = None

    @abstractmethod
    def usual_columns(self, columns: list[Column]) -> list[Column]:
        """Choose the columns to read, if --target names none."""

    @abstractmethod
    def parse(self, columns: list[Column], trained: Info) -> tuple[list[str], np.ndarray]:
        """Return the outputs' names and the targets. A test set keeps the `trained` names."""

    @abstractmethod
    def linear_models(
        self, features: np.ndarray, targets: np.ndarray, penalties: Sequence[float]
    ) -> Iterator[Predictor]:
        """Yield a linear model for each penalty."""

    def learn_decoding(self, predictions: np.ndarray, targets: np.ndarray) -> Info:
        """Return what `decode` needs, from the predictions for held-out examples."""
        return {}

    def names(self, data: DataInfo) -> Sequence[str]:
        return data.target_info["names"]

    def read_targets(self, images: ImageSet) -> np.ndarray:
        return self.parse(self._columns(images, {}), {})[1]

    def listed_labels(self, source: str, listing: Listing) -> Sequence[str]:
        if not listing.table:
            return [ANY_TARGET if self.target else NO_CLASS] * len(listing.names)
        columns = table_columns(listing.table, self.target or (), self.group_by)
        cells = [one.cells for one in (columns if self.target else self.usual_columns(columns))]
        rows = zip(listing.names, *cells, strict=True)
        return [NO_CLASS if all(map(is_unknown, row)) else ANY_TARGET for _, *row in rows]

    def with_targets(self, images: ImageSet, trained_on: DataInfo | None = None) -> ImageSet:
        trained = trained_on.target_info if trained_on else {}
        names, targets = self.parse(columns := self._columns(images, trained), trained)
        if not trained and (len(set(names)) < len(names) or "path" in names):
            raise UserError(
                f"Each target of {images.source} needs a heading of its own, not 'path'."
            )
        info = trained or {"names": names, "columns": [column.title for column in columns]}
        known = np.flatnonzero(~np.isnan(targets[images.rows]).all(axis=1))
        if not len(known):
            raise UserError(
                f"{images.source} has no targets: {first_few(names)} are empty. Fill some in."
            )
        if len(known) < len(images):
            log.info(f"Leaving out {len(images) - len(known):,} unlabelled rows of {images.source}")
        return attached(images.subset(known), targets, info)

    def fit_probe(self, features: np.ndarray, images: ImageSet, seed: int) -> Probe:
        """Choose the penalty, or the number of neighbours, by the least held-out squared error."""
        targets, is_knn = self.targets(images), self.mode == "knn"
        fit = neighbour_means if is_knn else self.linear_models
        settings: Sequence[float] = NEIGHBOURS if is_knn else PENALTIES
        settings = [self.neighbours] if self.neighbours else settings
        found, truth = np.empty((len(settings), 0, targets.shape[1])), targets[:0]
        for train, held_out in self.folds(images, FOLDS, seed):
            if len(truth) < ENOUGH_HELD_OUT:
                models = fit(features[train], targets[train], settings)
                found = np.hstack([found, [model(features[held_out]) for model in models]])
                truth = np.vstack([truth, targets[held_out]])
        errors = np.nansum(np.square((found - truth) / deviations(targets)), axis=(1, 2))
        best = int(errors.argmin()) if len(truth) else (len(settings) - 1) // 2
        learned, score = self.learn_decoding(found[best], truth), None
        if len(truth):
            decoded = self.decode(found[best], having_learned(images.info(), learned))
            score = self.metrics(truth, decoded)[self.metric]
        model = next(fit(features, targets, settings[best:]))
        return Probe(
            model, {"neighbours" if is_knn else "penalty": settings[best]}, score, model, learned
        )

    def _columns(self, images: ImageSet, trained: Info) -> list[Column]:
        """A test set has the columns of the training set. Without a header, they have no name."""
        has_header = images.listing and images.listing.table and images.listing.table.titles
        named = self.target or (trained.get("columns", ()) if has_header else ())
        columns = columns_of(images, named, self.group_by)
        if not (chosen := columns if named else self.usual_columns(columns)):
            raise UserError(
                f"{images.source} has no column of {type(self).__name__.lower()}. Add one, or "
                "name it as --target."
            )
        if others := [column.title for column in columns if column not in chosen]:
            log.info(f"These columns of {images.source} are not predicted: {first_few(others)}")
        return chosen


def deviations(targets: np.ndarray) -> np.ndarray:
    """Return each column's standard deviation, or 1 if it has none."""
    spread = np.ma.masked_invalid(targets.astype(float)).std(axis=0).filled(0)
    return np.where(spread > 0, spread, 1)
