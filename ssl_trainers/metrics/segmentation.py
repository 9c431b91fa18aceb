"""The metrics of masks come from one confusion matrix, whose rows are the true classes."""

import numpy as np

_ROWS_AT_ONCE = 512


def confusion_of(truth: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Count the pixels of two masks [H, W]. A true value beyond the classes is left out."""
    counts = np.zeros((classes + 1) * classes, np.int64)
    for start in range(0, len(truth), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        cells = np.minimum(truth[rows].astype(np.int32), classes) * classes + predicted[rows]
        counts += np.bincount(cells.ravel(), minlength=len(counts))
    return counts.reshape(-1, classes)[:-1]


def overlaps(confusion: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each class's IoU and Dice. They are NaN if it is neither true nor predicted."""
    hits, both = np.diag(confusion), confusion.sum(axis=0) + confusion.sum(axis=1)
    with np.errstate(invalid="ignore"):
        return hits / (both - hits), 2 * hits / both


def mask_metrics(confusion: np.ndarray) -> dict[str, float]:
    iou, dice = overlaps(confusion)
    present = max(1, np.isfinite(iou).sum())
    return {
        "mIoU": float(np.nansum(iou) / present),
        "mean_dice": float(np.nansum(dice) / present),
        "pixel_accuracy": float(np.trace(confusion) / max(1, confusion.sum())),
    }
