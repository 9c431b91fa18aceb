"""This module gives 95% intervals of metrics that are measured on few examples or few groups.

A unit is what was sampled independently: an example, or a group such as a patient.
`benchmarks/interval_coverage.py` measures how often these intervals hold the truth.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

_TAIL, _Z = 0.025, 1.959963984540054
# A few groups may all have missed a kind of group that fares otherwise, and their spread cannot
# show that. So an interval also holds what so many more groups, at either extreme, would give.
_UNSEEN_FOR_A_FIGURE, _UNSEEN_FOR_A_GAIN = 2, 1
# In cross-validation, two examples each help to classify the other, so that their hits are
# correlated. Near chance, simulated accuracies vary nearly twice as much as binomial ones.
_VARIANCE_OF_FOLDS = 2.0

Limits = tuple[float, float]  # the least and the greatest value that a metric can have
UNLIMITED: Limits = (-math.inf, math.inf)


@dataclass(frozen=True)
class Jackknife:
    """A jackknife holds a metric from 0 to 1, and how it depends on each unit."""

    by_repeat: np.ndarray
    changes: np.ndarray  # [units]: of the mean over repeats, if that unit is left out
    effective_examples: float  # so many of equal weight would vary as much
    effective_units: float  # likewise, if each unit were all right or all wrong
    least_margin: float = 0.0  # by which the rarest class alone leaves a mean over classes open
    is_biased: bool = False  # F1 is; a weighted mean of hits is not
    is_cross_validated: bool = False

    @property
    def value(self) -> float:
        return float(self.by_repeat.mean())

    @property
    def _inflation(self) -> float:
        return _VARIANCE_OF_FOLDS if self.is_cross_validated else 1.0

    def interval(self) -> list[float]:
        """Return the exact interval at an effective sample size (Korn and Graubard, 1998)."""
        value, size, units = self.value, _effective_size(self), len(self.changes)
        # A mean of hits varies most where each unit is all right or all wrong.
        fewest = min(size, self.effective_units) if self.is_biased else self.effective_units
        size = max(fewest, size * (_Z / _student(units)) ** 2) / self._inflation
        low, high = exact_interval(value * size, size)
        unseen = _UNSEEN_FOR_A_FIGURE / (self.effective_units + _UNSEEN_FOR_A_FIGURE)
        below = max(value - low, unseen * value, self.least_margin)
        above = max(high - value, unseen * (1 - value), self.least_margin)
        bias = (units - 1) * float(self.changes.mean()) if self.is_biased else 0.0
        seeds = _margin_of_seeds(self.by_repeat)
        return [
            max(0.0, value - max(bias, 0) - math.hypot(below, seeds)),
            min(1.0, value - min(bias, 0) + math.hypot(above, seeds)),
        ]

    def gain_over(self, other: "Jackknife") -> tuple[float, list[float]]:
        """Return the difference on the same units, with Student's interval.

        Two models that seldom disagree would seem to be known exactly. So the margin is joined, in
        quadrature, by the share of disagreements that a sample of this size may have missed.
        """
        differences, units = self.by_repeat - other.by_repeat, len(self.changes)
        gain, size = float(differences.mean()), _effective_size(self, other)
        variance = self._inflation * _variance(self.changes - other.changes)
        sampled = _student(units) * math.sqrt(variance)
        missed = max(missed_share(max(size, self.effective_units)), self.least_margin)
        margin, seeds = math.hypot(sampled, missed), _margin_of_seeds(differences)
        unseen = _UNSEEN_FOR_A_GAIN / (self.effective_units + _UNSEEN_FOR_A_GAIN)
        return gain, [
            max(-1.0, gain - math.hypot(max(margin, unseen * (1 + gain)), seeds)),
            min(1.0, gain + math.hypot(max(margin, unseen * (1 - gain)), seeds)),
        ]


@dataclass(frozen=True)
class Bootstrap:
    """A bootstrap holds a metric of any range, and its values on resamples of the units."""

    by_repeat: np.ndarray
    resampled: np.ndarray  # [resamples]: of the mean over repeats
    units: int
    is_cross_validated: bool = False
    limits: Limits = UNLIMITED

    def interval(self) -> list[float]:
        """Return the percentile interval, widened for few units, the folds and the seeds."""
        value, seeds = float(self.by_repeat.mean()), _margin_of_seeds(self.by_repeat)
        defined = self.resampled[np.isfinite(self.resampled)]  # R² is not, on equal targets.
        low, high = np.quantile(defined if len(defined) else [np.nan], [_TAIL, 1 - _TAIL])
        scale = math.sqrt(_VARIANCE_OF_FOLDS) if self.is_cross_validated else 1.0
        # This is the expanded interval of Hesterberg (The American Statistician, 2015).
        scale *= _student(self.units) / _Z * math.sqrt(self.units / max(self.units - 1, 1))
        below, above = (math.hypot(scale * max(m, 0), seeds) for m in (value - low, high - value))
        return [max(value - below, self.limits[0]), min(value + above, self.limits[1])]

    def gain_over(self, other: "Bootstrap") -> tuple[float, list[float]]:
        """Return the difference on the same resamples, and its interval."""
        differences = self.by_repeat - other.by_repeat
        resampled = self.resampled - other.resampled
        gain = Bootstrap(differences, resampled, self.units, self.is_cross_validated)
        return float(differences.mean()), gain.interval()


def mean_of(estimates: Sequence[Any]) -> Any:
    """Average the jackknifes or the bootstraps of several models, on the same units and seeds."""
    first = estimates[0]
    names = "by_repeat", "changes" if isinstance(first, Jackknife) else "resampled"
    return replace(first, **{n: np.mean([getattr(e, n) for e in estimates], axis=0) for n in names})


def over_seeds(by_repeat: Sequence[float]) -> Bootstrap:
    """Return an estimate whose interval covers the seeds alone."""
    return Bootstrap(np.array(by_repeat), np.array([np.mean(by_repeat)]), units=1)


def missed_share(count: float) -> float:
    """Return the upper end of the exact interval of an event that `count` examples lack."""
    return float(1 - _TAIL ** (1 / count))


def exact_interval(hits: float, count: float) -> list[float]:
    """Return Clopper and Pearson's interval. Wilson's covers too seldom with few errors."""
    from scipy.special import betaincinv  # slow to import

    low = betaincinv(hits, count - hits + 1, _TAIL) if hits > 0 else 0
    high = betaincinv(hits + 1, count - hits, 1 - _TAIL) if hits < count else 1
    return [float(low), float(high)]


def kish_size(weights: np.ndarray) -> float:
    """Return the number of equal weights whose mean would vary as much."""
    return float(weights.sum() ** 2 / np.square(weights).sum())


def _effective_size(*figures: Jackknife) -> float:
    """Return the number of independent examples that would vary as much as the units do."""
    binomial = sum(figure.value * (1 - figure.value) for figure in figures)
    if binomial < 1e-12:  # all are right or all wrong, so a group may be no more than one example
        return figures[0].effective_units
    variance = sum(_variance(figure.changes) for figure in figures)
    most = figures[0].effective_examples if len(figures[0].changes) > 1 else 1.0
    return min(most, binomial / variance) if variance else most


def _variance(changes: np.ndarray) -> float:
    return (len(changes) - 1) * float(changes.var())


def _student(count: float) -> float:
    from scipy.special import stdtrit  # slow to import

    return float(stdtrit(max(count - 1, 1), 1 - _TAIL))


def _margin_of_seeds(by_repeat: np.ndarray) -> float:
    """Return half of Student's interval of the mean over repeats."""
    count = len(by_repeat)
    return _student(count) * float(by_repeat.std(ddof=1)) / math.sqrt(count) if count > 1 else 0.0
