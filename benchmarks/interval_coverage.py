"""How often each printed 95% interval holds the truth, and how wide it is, by simulation.

    python benchmarks/interval_coverage.py [TRIALS]

Each row of the table pools several cases, and gives the lowest coverage and the mean width.
"""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr

from ssl_trainers.datasets.labels.folds import FOLDS, stratified_folds
from ssl_trainers.metrics.classification import MEASURES, ClassificationScores

FIGURES = (*MEASURES, "gain", "balanced_gain")
BASELINE = 0.85  # the second model's accuracy, as a share of the first's
SEPARATIONS = 0, 0.3, 1.5  # chance, a weak signal and a strong one
TEN_CLASSES = (100 / 904,) * 9 + (4 / 904,)
FAILING_SHARE, FAILING_LEVEL = 0.1, 0.4  # of the groups, and their share of the others' accuracy

Trial = tuple[
    ClassificationScores, ClassificationScores, list[float]
]  # two models, and the true value of each figure


@dataclass(frozen=True)
class Case:
    """Two models on the same test set. A wrong prediction is any other class, evenly."""

    groups: int
    size: int = 1  # of a typical group
    accuracy: float = 0.8
    correlation: float = 0.0  # of two hits in one group
    shares: tuple[float, ...] = (1 / 3,) * 3  # of the classes
    unequal: bool = False  # sizes are log-normal, with σ = 1
    one_class: bool = False  # in each group
    failing: bool = False  # one group in ten fares far worse
    repeats: int = 1
    last_recall: float = 1.0  # of the last class, as a share of the others'

    def draw(self, random: np.random.Generator) -> Trial:
        classes = len(self.shares)
        sizes = np.ceil(self.size * random.lognormal(0, self.unequal, self.groups)).astype(int)
        units = np.repeat(np.arange(self.groups), sizes)
        # Test sets are stratified, so that every class occurs.
        count = self.groups if self.one_class else len(units)
        labels = np.searchsorted(np.cumsum(self.shares), (np.arange(count) + 0.5) / count)
        labels = labels[units] if self.one_class else random.permutation(labels)
        first = self._levels(self.accuracy, random)
        if self.failing:
            first *= np.where(random.random(self.groups) < FAILING_SHARE, FAILING_LEVEL, 1)
        # The gain differs from group to group too.
        second = first * self._levels(BASELINE, random)
        luck = random.random((self.repeats, len(units)))
        models = []
        for levels in (first, second):
            seeds = 1 + (self.repeats > 1) * random.uniform(-0.05, 0.05, (self.repeats, 1))
            own = np.where(random.random(luck.shape) < 0.3, random.random(luck.shape), luck)
            hits = own < seeds * levels[units] * self._recalls[labels]
            wrong = (labels + random.integers(1, classes, luck.shape)) % classes
            columns = labels, np.where(hits, labels, wrong), units, np.c_[: self.repeats]
            models.append(
                ClassificationScores(*(one.ravel() for one in np.broadcast_arrays(*columns)))
            )
        return models[0], models[1], self._truths()

    def _truths(self) -> list[float]:
        shares, loss = np.array(self.shares), self.failing * FAILING_SHARE * (1 - FAILING_LEVEL)
        levels = true_figures(shares, self.accuracy * (1 - loss) * self._recalls)
        return [*levels, *(levels[:2] * (1 - BASELINE))]

    @property
    def _recalls(self) -> np.ndarray:
        return np.r_[np.ones(len(self.shares) - 1), self.last_recall]

    def _levels(self, mean: float, random: np.random.Generator) -> np.ndarray:
        if self.correlation == 0:
            return np.full(self.groups, mean)
        if self.correlation == 1:
            return 1.0 * (random.random(self.groups) < mean)
        total = 1 / self.correlation - 1
        return random.beta(mean * total, (1 - mean) * total, self.groups)


@dataclass(frozen=True)
class CrossValidation:
    """Two classifiers by the nearest class mean; the second sees noise alone.

    Two classes are Gaussian, so the true recalls of the folds' classifiers are known.
    """

    groups: int  # each is of one class
    size: int = 1
    separation: float = 0.0  # of a class's mean from the origin, in deviations
    correlation: float = 0.3  # of the features within a group
    features: int = 10

    def draw(self, random: np.random.Generator) -> Trial:
        units = np.repeat(np.arange(self.groups), self.size)
        labels = units % 2
        folds = stratified_folds(labels, FOLDS, random.integers(2**31), units)
        models, recalls = [], np.zeros((2, 2))
        for model, separation in enumerate((self.separation, 0)):
            shared, own = (
                random.normal(size=(n, self.features)) for n in (self.groups, len(units))
            )
            x = self.correlation**0.5 * shared[units] + (1 - self.correlation) ** 0.5 * own
            x[:, 0] += separation * (2 * labels - 1)
            predictions = np.empty_like(labels)
            for known, tested in folds:
                a, b = (x[known][labels[known] == label].mean(axis=0) for label in (0, 1))
                normal = (b - a) / np.linalg.norm(b - a)
                threshold = normal @ (a + b) / 2
                predictions[tested] = x[tested] @ normal > threshold
                shares = np.bincount(labels[tested], minlength=2) / np.bincount(labels)
                recalls[model] += shares * ndtr(
                    separation * normal[0] + np.r_[threshold, -threshold]
                )
            models.append(
                ClassificationScores(labels, predictions, units, 0 * units, is_cross_validated=True)
            )
        ours, theirs = (true_figures(np.bincount(labels) / len(labels), one) for one in recalls)
        return models[0], models[1], [*ours, *(ours - theirs)[:2]]


def true_figures(shares: np.ndarray, recalls: np.ndarray) -> np.ndarray:
    """`MEASURES`, for classes of these shares, if mistakes fall evenly on the other classes."""
    right = shares * recalls
    predicted = right + (1 - right.sum() - (shares - right)) / (len(shares) - 1)
    return np.array([right.sum(), recalls.mean(), np.mean(2 * right / (shares + predicted))])


def simulate(case: Case | CrossValidation, trials: int) -> tuple[np.ndarray, np.ndarray]:
    """The coverage and the mean width of the interval of each of `FIGURES`."""
    random, found, truths = np.random.default_rng(0), [], []
    for _ in range(trials):
        ours, theirs, truth = case.draw(random)
        gains = (ours.gain_over(theirs, measure)[1] for measure in MEASURES[:2])
        found.append([*map(ours.interval, MEASURES), *gains])
        truths.append(truth)
    low, high = np.moveaxis(found, -1, 0)
    return np.mean((low <= truths) & (truths <= high), axis=0), np.mean(high - low, axis=0)


def rows() -> Iterator[tuple[str, Sequence[Case | CrossValidation]]]:
    for count in (12, 30, 300):
        yield f"{count} images", [Case(count, accuracy=level) for level in (0.6, 0.9, 0.99)]
    rare = Case(200, shares=(0.9, 0.08, 0.02), last_recall=0.6)
    yield "200 images, a hard class of 4", [rare, replace(rare, accuracy=0.98)]
    yield "10 classes, a hard one of 4", [Case(904, 1, 0.98, 0, TEN_CLASSES, last_recall=0.5)]
    yield "100 classes of 3 images", [Case(300, 1, level, 0, (0.01,) * 100) for level in (0.4, 0.8)]
    yield "300 images, 3 repeats", [Case(300, repeats=3)]
    for count in (30, 300):
        yield (
            f"{count} images, cross-validated",
            [CrossValidation(count, 1, s) for s in SEPARATIONS],
        )
    for groups in (5, 10, 30):
        usual = [Case(groups, 30, *pair) for pair in ((0.6, 0.05), (0.8, 0.3), (0.95, 0.3))]
        for title, changes in (
            ("", {}),
            (", of unequal size", {"unequal": True}),
            (", of one class each", {"one_class": True, "shares": (0.6, 0.4)}),
        ):
            yield f"{groups} groups{title}", [replace(case, **changes) for case in usual]
        yield f"{groups} groups, each all right or all wrong", [Case(groups, 30, 0.8, 1)]
        yield f"{groups} groups, a tenth failing", [Case(groups, 30, 0.95, failing=True)]
        yield f"{groups} groups, 3 repeats", [Case(groups, 30, 0.8, 0.05, repeats=3)]
        yield (
            f"{groups} groups, cross-validated",
            [CrossValidation(groups, 30, s) for s in SEPARATIONS],
        )


if __name__ == "__main__":
    trials = int(sys.argv[1]) if sys.argv[1:] else 2000
    print(
        "| Test set | Accuracy | Balanced | Macro-F1 | Gain | Balanced gain |\n" + "|---" * 6 + "|"
    )
    for title, cases in rows():
        coverage, widths = np.moveaxis([simulate(case, trials) for case in cases], 1, 0)
        cells = map("{:.1%} ({:.2f})".format, coverage.min(axis=0), widths.mean(axis=0))
        print(f"| {title} | {' | '.join(cells)} |", flush=True)
