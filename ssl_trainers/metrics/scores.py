"""Scores hold a model's predictions, and give their metrics with 95% intervals.

The intervals cover the choice of test examples or groups and, with repeats, the seeds.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from ssl_trainers.metrics.intervals import UNLIMITED, Bootstrap, Limits

Rows = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, bool]  # the fields of `Scores`
_TITLES = {
    "balanced_accuracy": "balanced",
    "macro_f1": "macro-F1",
    "micro_f1": "micro-F1",
    "auroc": "AUROC",
    "mae": "MAE",
    "rmse": "RMSE",
    "spearman": "Spearman",
    "mean_dice": "Dice",
    "pixel_accuracy": "pixel accuracy",
}
_MOST_RESAMPLES, _FEWEST_RESAMPLES = 1000, 200
_RESAMPLED_VALUES = 2e7  # Larger sets get fewer resamples; their intervals are narrow anyway.


@dataclass(frozen=True)
class Scores(ABC):
    """Each array has a row for each time that an example was tested."""

    further_gains: ClassVar[Mapping[str, str]] = {}  # metrics, by their key in transfer's results

    targets: np.ndarray
    predictions: np.ndarray
    units: np.ndarray  # the numbers of what was sampled independently: examples, or their groups
    repeats: np.ndarray  # from 0
    is_cross_validated: bool = False

    @classmethod
    def of(cls, targets: np.ndarray, predictions: np.ndarray) -> Self:
        """Score one test of independent examples."""
        rows = np.arange(len(targets))
        return cls(targets, predictions, rows, np.zeros_like(rows))

    @property
    @abstractmethod
    def estimates(self) -> Mapping[str, Any]:
        """Map the name of each metric to its `Jackknife` or `Bootstrap`."""

    @cached_property
    def count(self) -> int:
        """Return the number of examples in one repeat."""
        return int(np.sum(self.repeats == 0))

    def mean(self, metric: str) -> float:
        return float(self.estimates[metric].by_repeat.mean())

    def interval(self, metric: str) -> list[float]:
        return self.estimates[metric].interval()

    def gain_over(self, other: "Scores", metric: str) -> tuple[float, list[float]]:
        """Return the difference on the same examples, and its interval."""
        return self.estimates[metric].gain_over(other.estimates[metric])

    def summary(self) -> dict[str, Any]:
        """Return the entries of results.json."""
        entries: dict[str, Any] = {}
        for metric, estimate in self.estimates.items():
            entries |= {metric: self.mean(metric), f"{metric}_interval": estimate.interval()}
            if self.repeats.any():
                entries[f"{metric}_by_repeat"] = estimate.by_repeat.tolist()
        return entries


@dataclass(frozen=True)
class BootstrapScores(Scores):
    """These scores suit any `metrics`, a function of the targets and the predictions."""

    metrics: Callable[[np.ndarray, np.ndarray], Mapping[str, float]] = field(kw_only=True)
    limits: Mapping[str, Limits] = field(default_factory=dict, kw_only=True)  # by metric

    @cached_property
    def estimates(self) -> dict[str, Bootstrap]:
        repeats = [np.flatnonzero(self.repeats == n) for n in range(self.repeats.max() + 1)]

        def measured(copies: np.ndarray) -> list[Mapping[str, float]]:
            drawn = (np.repeat(rows, copies[self.units[rows]]) for rows in repeats)
            return [self.metrics(self.targets[rows], self.predictions[rows]) for rows in drawn]

        # The seed is fixed, so that two models are compared on the same resamples.
        random, units = np.random.default_rng(0), self.units.max() + 1
        whole = measured(np.ones(units, int))
        count = np.clip(
            _RESAMPLED_VALUES // self.predictions.size, _FEWEST_RESAMPLES, _MOST_RESAMPLES
        )
        draws = (random.integers(units, size=units) for _ in range(int(count)))
        resampled = [measured(np.bincount(draw, minlength=units)) for draw in draws]
        return {
            name: Bootstrap(
                np.array([repeat[name] for repeat in whole], float),
                np.array([np.mean([repeat[name] for repeat in one]) for one in resampled]),
                units,
                self.is_cross_validated,
                self.limits.get(name, UNLIMITED),
            )
            for name in whole[0]
        }


def metrics_in(results: Mapping[str, Any]) -> list[str]:
    """Return the keys of the figures that have an interval, without gains and baselines."""
    keys = (
        key.removesuffix("_interval")
        for key in results
        if key.endswith("_interval") and results[key]
    )
    return [key for key in keys if not key.startswith("baseline_") and not key.endswith("gain")]


def title_of(metric: str) -> str:
    return _TITLES.get(metric, metric)


def further_metrics(results: Mapping[str, Any], headline: str) -> dict[str, str]:
    """Map the keys of the other figures to short titles."""
    return {key: title_of(key) for key in metrics_in(results) if key != headline}
