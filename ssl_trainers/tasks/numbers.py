"""In the task `numbers`, one or more quantities are estimated, in the user's own units."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from ssl_trainers.datasets.image_set import DataInfo, ImageSet
from ssl_trainers.datasets.labels.columns import Column
from ssl_trainers.datasets.labels.folds import Fold, groups_of, quantile_folds
from ssl_trainers.datasets.sources.columns import declares_classes, holds_fractions, holds_numbers
from ssl_trainers.datasets.sources.table import heading
from ssl_trainers.losses.classification import mean_where_known
from ssl_trainers.metrics.intervals import Limits
from ssl_trainers.metrics.regression import regression_metrics, scores_by_column
from ssl_trainers.metrics.scores import Scores
from ssl_trainers.tasks.base import Tested
from ssl_trainers.tasks.in_columns import Info, TaskInColumns, deviations
from ssl_trainers.tasks.linear import Linear, Predictor
from ssl_trainers.tasks.plots import plot_estimates
from ssl_trainers.tasks.regressors import column_means, for_each_column, ridge_regressions
from ssl_trainers.utils.deferred import Tensor, ops
from ssl_trainers.utils.errors import UserError, first_few

_HEADINGS = ("target", "label")
_HUGE, _SHARE_AT_A_LIMIT = 3e38, 0.1


class Numbers(TaskInColumns):
    metric = "r2"
    limits: ClassVar[Mapping[str, Limits]] = {
        "r2": (-math.inf, 1),
        "mae": (0, math.inf),
        "rmse": (0, math.inf),
        "spearman": (-1, 1),
    }
    # A quantity may be a size, a place or a brightness, so no augmentation is safe.
    augmentation: ClassVar[Mapping[str, Any]] = {
        "min_crop_area": 1.0,
        "mirror": False,
        "colour_jitter": False,
    }
    loss_name = "squared_error"

    @classmethod
    def recognises(cls, source: Path, columns: Sequence[Column]) -> str | None:
        fractions = [column for column in columns if holds_fractions(column.cells)]
        if columns == fractions != [] and not any(
            declares_classes(heading(c.title)) for c in columns
        ):
            return f"there are fractions under {first_few([column.title for column in columns])}"
        return None

    def usual_columns(self, columns: list[Column]) -> list[Column]:
        headed = [column for column in columns if heading(column.title) in _HEADINGS]
        numeric = [column for column in columns if holds_numbers(column.cells, 0.5)]
        return (
            [one for one in headed if one in numeric]
            or numeric
            or (columns if len(columns) == 1 else headed)
        )

    def parse(self, columns: list[Column], trained: Info) -> tuple[list[str], np.ndarray]:
        if trained and len(columns) != len(trained["names"]):
            raise UserError(f"{columns[0].source} needs the columns {first_few(trained['names'])}.")
        return [column.title for column in columns], np.column_stack([c.numbers() for c in columns])

    def with_targets(self, images: ImageSet, trained_on: DataInfo | None = None) -> ImageSet:
        measured = super().with_targets(images, trained_on)
        for name, values in zip(
            measured.target_info["names"], self.targets(measured).T, strict=True
        ):
            if not trained_on and len(np.unique(values[~np.isnan(values)])) < 2:
                raise UserError(
                    f"'{name}' of {images.source} needs two different values to learn from. Fill "
                    "them in, or name the other columns as --target."
                )
        return measured

    def folds(self, images: ImageSet, count: int, seed: int) -> list[Fold]:
        targets = self.targets(images)
        overall = np.nanmean((targets - column_means(targets)) / deviations(targets), axis=1)
        return quantile_folds(overall, count, seed, groups_of(images))

    def training_examples(self, images: ImageSet) -> ImageSet:
        """The head learns standardised targets."""
        targets = self.targets(images)
        scale = {
            "means": column_means(targets).tolist(),
            "deviations": deviations(targets).tolist(),
        }
        return replace(images, target_info=images.target_info | scale)

    def loss(self, outputs: Tensor, targets: Tensor, data: DataInfo) -> Tensor:
        means, spreads = _scale(data)
        return mean_where_known(lambda y: ops.square(outputs - y), (targets - means) / spreads)

    def activation(self, outputs: Tensor, data: DataInfo) -> Tensor:
        means, spreads = _scale(data)
        return outputs * spreads + means

    def fit_linear(self, features: np.ndarray, targets: np.ndarray) -> Predictor:
        from sklearn.linear_model import Ridge, RidgeCV

        def fit(x: np.ndarray, y: np.ndarray) -> Predictor:
            return (RidgeCV(np.logspace(-2, 5, 15)) if len(y) > 2 else Ridge()).fit(x, y).predict

        return for_each_column(fit, features, targets)

    def linear_models(
        self, features: np.ndarray, targets: np.ndarray, penalties: Sequence[float]
    ) -> Iterator[Predictor]:
        return ridge_regressions(features, targets, penalties)

    def calibrated(self, estimates: np.ndarray, targets: np.ndarray) -> tuple[Linear, Info]:
        """An extreme that many labels share, such as a count of zero, limits the estimates."""
        ends = []
        for extreme, unlimited in ((np.fmin, -_HUGE), (np.fmax, _HUGE)):
            end = extreme.reduce(targets, initial=-unlimited)
            is_shared = (targets == end).sum(axis=0) >= max(3, _SHARE_AT_A_LIMIT * len(targets))
            ends.append(np.where(is_shared, end, unlimited).tolist())
        return super().calibrated(estimates, targets)[0], {"range": ends}

    def decode(self, predictions: np.ndarray, data: DataInfo) -> np.ndarray:
        return predictions.clip(*data.target_info.get("range", (-_HUGE, _HUGE)))

    def metrics(self, targets: np.ndarray, predictions: np.ndarray) -> Mapping[str, float]:
        return regression_metrics(targets, predictions)

    def summary(self, scores: Scores, data: DataInfo) -> dict[str, Any]:
        by_column = scores_by_column(scores.targets, scores.predictions)
        return scores.summary() | {
            "per_target": {self.names(data)[n]: by_column[n] for n in by_column}
        }

    def plot(self, stem: Path, panels: Mapping[str, Tested], data: DataInfo) -> None:
        plot_estimates(stem, {title: one.scores for title, one in panels.items()}, self.names(data))


def _scale(data: DataInfo) -> list[np.ndarray]:
    return [np.array(data.target_info[name], np.float32) for name in ("means", "deviations")]
