"""In the task `tags`, an image has any number of tags, and each is predicted by itself."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from ssl_trainers.datasets.image_set import DataInfo, ImageSet
from ssl_trainers.datasets.labels.columns import Column
from ssl_trainers.datasets.labels.folds import Fold, groups_of, iterative_folds
from ssl_trainers.datasets.sources.columns import holds_switches
from ssl_trainers.datasets.sources.table import heading
from ssl_trainers.losses.classification import mean_where_known
from ssl_trainers.metrics.intervals import Limits
from ssl_trainers.metrics.scores import Scores
from ssl_trainers.metrics.tags import best_thresholds, scores_by_tag, tag_metrics
from ssl_trainers.tasks.base import Tested
from ssl_trainers.tasks.in_columns import Info, TaskInColumns
from ssl_trainers.tasks.linear import Linear, Predictor
from ssl_trainers.tasks.plots import plot_precisions
from ssl_trainers.tasks.regressors import (
    column_means,
    for_each_column,
    logistic_regressions,
    plain_classifier,
)
from ssl_trainers.utils.console import log
from ssl_trainers.utils.deferred import Tensor, ops
from ssl_trainers.utils.errors import UserError, first_few

_HEADINGS = ("tags", "tag", "labels", "label", "classes", "class", "keywords")  # of joined names
_MOST_TAGS = 10_000


class Tags(TaskInColumns):
    """A decoded prediction is [2, tags]: the probabilities, and which reach their thresholds."""

    metric = "mAP"
    limits: ClassVar[Mapping[str, Limits]] = dict.fromkeys(
        ("mAP", "macro_f1", "micro_f1", "auroc"), (0, 1)
    )
    augmentation: ClassVar[Mapping[str, Any]] = {"min_crop_area": 0.85}  # Crops lose small things.
    output_name = "probabilities"
    loss_name = "sigmoid_loss"

    @classmethod
    def recognises(cls, source: Path, columns: Sequence[Column]) -> str | None:
        if len(columns) > 1 and all(holds_switches(column.cells) for column in columns):
            return f"{first_few([column.title for column in columns])} hold 0 or 1"
        if [heading(column.title) for column in columns] == ["tags"]:
            has_several = any(len(names or ()) > 1 for names in columns[0].lists(keeps_spaces=True))
            return "the column 'tags' joins names" if has_several else None
        return None

    def usual_columns(self, columns: list[Column]) -> list[Column]:
        headed = [one for name in _HEADINGS for one in columns if heading(one.title) == name]
        switches = [column for column in columns if holds_switches(column.cells, 0.5)]
        if len(switches) > 1 or (switches and not headed):
            return switches
        return headed[:1] or (columns if len(columns) == 1 else [])

    def parse(self, columns: list[Column], trained: Info) -> tuple[list[str], np.ndarray]:
        titles = [column.title for column in columns]
        is_joined = not holds_switches(columns[0].cells, 0.5)
        if trained:
            is_joined = trained["names"] != trained["columns"]
        if len(columns) == 1 and is_joined:
            return _split_names(columns[0], trained.get("names", []))
        return titles, np.column_stack([column.switches() for column in columns])

    def with_targets(self, images: ImageSet, trained_on: DataInfo | None = None) -> ImageSet:
        tagged = super().with_targets(images, trained_on)
        if not (present := (self.targets(tagged) == 1).any(axis=0)).any():
            raise UserError(f"No image of {images.source} has a tag. Mark some with 1.")
        if absent := [tagged.target_info["names"][n] for n in np.flatnonzero(~present)]:
            effect = "are left out of the means" if trained_on else "cannot be learned"
            log.warning(f"No image of {images.source} has {first_few(absent)}, so these {effect}.")
        return tagged

    def folds(self, images: ImageSet, count: int, seed: int) -> list[Fold]:
        return iterative_folds(self.targets(images) == 1, count, seed, groups_of(images))

    def loss(self, outputs: Tensor, targets: Tensor, data: DataInfo) -> Tensor:
        return mean_where_known(lambda y: ops.softplus(outputs) - y * outputs, targets)

    def activation(self, outputs: Tensor, data: DataInfo) -> Tensor:
        return ops.sigmoid(outputs)

    def fit_linear(self, features: np.ndarray, targets: np.ndarray) -> Predictor:
        def fit(x: np.ndarray, y: np.ndarray) -> Predictor:
            model = plain_classifier(x, y)
            return lambda queries: model.predict_proba(queries) @ model.classes_

        return for_each_column(fit, features, targets)

    def linear_models(
        self, features: np.ndarray, targets: np.ndarray, penalties: Sequence[float]
    ) -> Iterator[Predictor]:
        return logistic_regressions(features, targets, penalties)

    def learn_decoding(self, predictions: np.ndarray, targets: np.ndarray) -> Info:
        return {"thresholds": best_thresholds(targets, predictions).tolist()}

    def calibrated(self, estimates: np.ndarray, targets: np.ndarray) -> tuple[Linear, Info]:
        """Scale as Platt does, with one slope for all tags, as a rare one cannot settle its own."""
        from scipy.optimize import minimize
        from scipy.special import expit

        known, y, shares = ~np.isnan(targets), np.nan_to_num(targets), column_means(targets)
        # Least squares pulls a rare tag's estimates towards zero, so they spread less.
        gains = (shares * (1 - shares)).clip(0.01) ** -0.25 / 2**0.5

        def objective(values: np.ndarray) -> tuple[float, np.ndarray]:
            slope, shifts, x = values[0], values[1:], gains * (estimates - 0.5)
            errors = known * (expit(logits := slope * x + shifts) - y)
            entropy = (known * (np.logaddexp(0, logits) - y * logits)).sum()
            away = values - start  # from a normal prior of deviation one
            gradient = np.append((errors * x).sum(), errors.sum(axis=0))
            return entropy + away @ away / 2, gradient + away

        start = np.append(6.0, np.zeros(len(shares)))
        slope, *shifts = minimize(objective, start, method="L-BFGS-B", jac=True).x
        scaling = Linear(np.diag(slope * gains), shifts - slope * gains / 2, "sigmoid")
        return scaling, self.learn_decoding(scaling(estimates), targets)

    def decode(self, predictions: np.ndarray, data: DataInfo) -> np.ndarray:
        thresholds = data.target_info.get("thresholds", 0.5)
        return np.stack([predictions, predictions >= np.array(thresholds)], axis=1)

    def metrics(self, targets: np.ndarray, predictions: np.ndarray) -> Mapping[str, float]:
        return tag_metrics(targets, predictions[:, 0], predictions[:, 1])

    def summary(self, scores: Scores, data: DataInfo) -> dict[str, Any]:
        precisions = dict(zip(self.names(data), _precisions(scores).tolist(), strict=True))
        return scores.summary() | {
            "per_tag_average_precision": {n: ap for n, ap in precisions.items() if np.isfinite(ap)},
            "untested_tags": [name for name, value in precisions.items() if np.isnan(value)],
        }

    def plot(self, stem: Path, panels: Mapping[str, Tested], data: DataInfo) -> None:
        series = {title: _precisions(tested.scores) for title, tested in panels.items()}
        chance = column_means(next(iter(panels.values())).scores.targets)
        plot_precisions(stem, series, chance, self.names(data))

    def columns(self, predictions: np.ndarray, data: DataInfo) -> dict[str, list[Any]]:
        names = np.array(self.names(data))
        joined = [";".join(names[row > 0]) for row in self.decode(predictions, data)[:, 1]]
        columns = super().columns(predictions.astype(float).round(6), data)
        return columns | {"all tags" if "tags" in columns else "tags": joined}


def _split_names(column: Column, trained: list[str]) -> tuple[list[str], np.ndarray]:
    """Read a column of joined names. Letter case does not count, and the first spelling stays."""
    lists = column.lists(keeps_spaces=any(" " in name for name in trained))
    found = {name.casefold(): name for own in reversed(lists) for name in own or ()}
    names = trained or [found[key] for key in sorted(found)]
    if not 1 <= len(names) <= _MOST_TAGS:
        raise UserError(
            f"'{column.title}' of {column.source} has {len(names):,} tags. Give from 1 to "
            f"{_MOST_TAGS:,}."
        )
    position = {name.casefold(): number for number, name in enumerate(names)}
    if unseen := first_few(sorted(found[key] for key in found.keys() - position.keys())):
        log.warning(f"Leaving out the tags of {column.source} that training lacked: {unseen}.")
    targets = np.zeros((len(lists), len(names)), np.float32)
    for row, own in zip(targets, lists, strict=True):
        row[[position[key] for key in map(str.casefold, own or ()) if key in position]] = 1
    targets[[own is None for own in lists]] = np.nan
    return names, targets


def _precisions(scores: Scores) -> np.ndarray:
    """Return each tag's average precision, as a mean over the repeats."""
    repeats = (scores.repeats == number for number in range(scores.repeats.max() + 1))
    found = [
        scores_by_tag(scores.targets[r], *scores.predictions[r].swapaxes(0, 1)) for r in repeats
    ]
    return np.mean([one["average_precision"] for one in found], axis=0)
