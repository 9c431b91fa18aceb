"""Each interval holds the truth often enough, and is no wider than it needs to be."""

import numpy as np
import pytest
from scipy import stats

from benchmarks.interval_coverage import Case, CrossValidation, simulate
from ssl_trainers.metrics.classification import MEASURES, ClassificationScores
from ssl_trainers.metrics.intervals import exact_interval

CASES = {  # each with the largest mean width of the interval of accuracy
    "five groups": (Case(5, 30, 0.8, 0.3), 0.6),
    "five unequal groups": (Case(5, 30, 0.95, 0.3, unequal=True), 0.6),
    "five groups of one class": (Case(5, 30, 0.6, 0.05, (0.6, 0.4), one_class=True), 0.5),
    "a few groups fail": (Case(30, 30, 0.95, failing=True), 0.16),
    "a rare class": (Case(200, shares=(0.9, 0.08, 0.02), last_recall=0.6), 0.13),
    "repeats": (Case(5, 30, 0.8, 0.05, repeats=3), 0.45),
    "folds at chance": (CrossValidation(30), 0.55),
}


@pytest.mark.parametrize(("case", "widest"), CASES.values(), ids=CASES)
def test_every_interval_covers_93_in_100(case, widest):
    coverage, widths = simulate(case, 400)
    assert coverage.min() >= 0.93
    assert widths[0] < widest


@pytest.mark.parametrize(("hits", "count"), [(0, 5), (7, 20), (100, 100)])
def test_independent_images_get_the_exact_binomial_interval(hits, count):
    expected = list(stats.binomtest(hits, count).proportion_ci(method="exact"))
    assert exact_interval(hits, count) == pytest.approx(expected, abs=1e-9)
    verdicts = ClassificationScores.of(np.ones(count, int), 1 * (np.arange(count) < hits))
    assert verdicts.interval("accuracy") == pytest.approx(expected, abs=1e-9)


def test_the_jackknife_agrees_with_leaving_out_each_group():
    random = np.random.default_rng(0)
    units = np.arange(60) // 10
    labels = np.where(units == 0, 3, random.integers(3, size=60))  # one group holds a whole class
    predictions = np.where(random.random(60) < 0.6, labels, random.integers(5, size=60))
    verdicts = ClassificationScores(labels, predictions, units, 0 * units)
    for measure in MEASURES:
        without = [
            ClassificationScores.of(labels[units != unit], predictions[units != unit]).mean(measure)
            for unit in range(6)
        ]
        changes = verdicts.estimates[measure].changes
        np.testing.assert_allclose(verdicts.mean(measure) + changes, without)


def test_one_group_says_almost_nothing():
    labels = np.arange(100) % 2
    verdicts = ClassificationScores(
        labels, np.where(np.arange(100) < 80, labels, 0), 0 * labels, 0 * labels
    )
    assert min(np.ptp(verdicts.interval(measure)) for measure in MEASURES) > 0.9
