"""The metrics of tags. Arrays are [N, tags], and a target of NaN is unknown, so it is left out.

All tags are scored at once, because a bootstrap asks a thousand times.
"""

import numpy as np

_THRESHOLDS = np.linspace(0.05, 0.95, 19)
_PRIOR_POSITIVES = 20  # With so many positives, a tag's own threshold counts as much as the common.


def scores_by_tag(
    targets: np.ndarray, probabilities: np.ndarray, decisions: np.ndarray
) -> dict[str, np.ndarray]:
    """Return each tag's figures. They are NaN without a positive; AUROC also needs a negative."""
    order = np.argsort(-probabilities, axis=0)
    ranked, truth = (np.take_along_axis(x, order, axis=0) for x in (probabilities, targets))
    is_positive = truth == 1
    # Equal probabilities pass a threshold together, so each row counts up to the last of its ties.
    rows, changes = np.arange(len(ranked))[:, None], ranked[1:] != ranked[:-1]
    ends, starts = (
        np.pad(changes, (pad, (0, 0)), constant_values=True) for pad in ((0, 1), (1, 0))
    )
    last = np.minimum.accumulate(np.where(ends, rows, len(rows))[::-1])[::-1]
    first = np.maximum.accumulate(np.where(starts, rows, 0))
    hits, alarms = (np.pad(x.cumsum(axis=0), ((1, 0), (0, 0))) for x in (is_positive, truth == 0))
    found, raised = (np.take_along_axis(x, last + 1, axis=0) for x in (hits, alarms))
    outranking = (raised + np.take_along_axis(alarms, first, axis=0)) / 2
    positives, negatives = hits[-1], alarms[-1]
    with np.errstate(invalid="ignore"):
        return {
            "average_precision": (is_positive * found / (found + raised).clip(1)).sum(0)
            / positives,
            "auroc": 1 - (is_positive * outranking).sum(axis=0) / (positives * negatives),
            "f1": np.where(positives > 0, _f1(targets, decisions, axis=0), np.nan),
        }


def tag_metrics(
    targets: np.ndarray, probabilities: np.ndarray, decisions: np.ndarray
) -> dict[str, float]:
    by_tag = scores_by_tag(targets, probabilities, decisions)
    return {
        "mAP": _mean(by_tag["average_precision"], otherwise=0),
        "macro_f1": _mean(by_tag["f1"], otherwise=0),
        "micro_f1": float(_f1(targets, decisions, axis=None)),
        "auroc": _mean(by_tag["auroc"], otherwise=0.5),
    }


def best_thresholds(targets: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Maximise each tag's F1. A tag with few positives leans on the threshold that suits all."""
    decisions = [probabilities >= threshold for threshold in _THRESHOLDS]
    own = np.array([_f1(targets, decided, axis=0) for decided in decisions])
    common = np.array([_f1(targets, decided, axis=None) for decided in decisions])
    merit = (targets == 1).sum(axis=0) * own + _PRIOR_POSITIVES * common[:, None]
    return _THRESHOLDS[(merit - 1e-6 * np.abs(_THRESHOLDS - 0.5)[:, None]).argmax(axis=0)].round(2)


def _f1(targets: np.ndarray, decisions: np.ndarray, axis: int | None) -> np.ndarray:
    positive, raised = targets == 1, (decisions > 0) & ~np.isnan(targets)
    return 2 * (positive & raised).sum(axis) / np.maximum(positive.sum(axis) + raised.sum(axis), 1)


def _mean(values: np.ndarray, otherwise: float) -> float:
    return float(np.nanmean(values)) if np.isfinite(values).any() else otherwise
