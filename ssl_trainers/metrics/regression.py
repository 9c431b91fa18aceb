"""The metrics of numbers. Arrays are [N, columns], and a target of NaN is left out."""

import numpy as np


def scores_by_column(targets: np.ndarray, predictions: np.ndarray) -> dict[int, dict[str, float]]:
    """Return the figures of each column that has a target."""
    known = ~np.isnan(targets)
    return {
        column: _scores(
            *(x[known[:, column], column].astype(float) for x in (targets, predictions))
        )
        for column in np.flatnonzero(known.any(axis=0)).tolist()
    }


def regression_metrics(targets: np.ndarray, predictions: np.ndarray) -> dict[str, float]:
    """Return each figure's mean over the columns."""
    columns = list(scores_by_column(targets, predictions).values())
    return {name: float(np.mean([one[name] for one in columns])) for name in columns[0]}


def _scores(truth: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    """Where all values are equal, R² follows scikit-learn, and the correlation is 0."""
    from scipy.stats import rankdata  # slow to import

    squared, varies = np.square(predicted - truth).mean(), np.ptp(truth) > 0
    is_ranked = varies and np.ptp(predicted) > 0
    return {
        "r2": float(1 - squared / truth.var() if varies else squared == 0),
        "mae": float(np.abs(predicted - truth).mean()),
        "rmse": float(np.sqrt(squared)),
        "spearman": float(
            np.corrcoef(rankdata([truth, predicted], axis=1))[0, 1] if is_ranked else 0
        ),
    }
