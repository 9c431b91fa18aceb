"""The plot of confusion matrices that `evaluate` and `transfer` write for classes."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ssl_trainers.utils.figures import save_figure, shortened

_MOST_SHOWN_CLASSES, _MOST_NUMBERED_CLASSES = 40, 15
_LONGEST_NAME = 24
_OTHERS = "(all others)"

Outcomes = tuple[np.ndarray, np.ndarray]  # the labels and the predictions, as positions of classes


def plot_confusion(stem: Path, panels: Mapping[str, Outcomes], classes: Sequence[str]) -> None:
    """Draw a panel for each title, coloured by the share of the true class, as PNG and PDF.

    Of many classes, those that the first panel confuses most are shown, and the rest are pooled.
    """
    from matplotlib.figure import Figure  # slow to import

    shown = shown_classes(*next(iter(panels.values())), len(classes))
    names = [shortened(classes[number], _LONGEST_NAME) for number in shown]
    side = min(9.0, 3.5 + 0.2 * len(names))
    figure = Figure((side * len(panels) + 1, side), layout="constrained")
    if len(shown) < len(classes):
        figure.suptitle(f"The {len(shown)} most confused of {len(classes):,} classes")
        names.append(_OTHERS)
    row_of_axes = figure.subplots(1, len(panels), squeeze=False, sharey=True)[0]
    for axes, (title, (labels, predictions)) in zip(row_of_axes, panels.items(), strict=True):
        matrix = pooled_counts(labels, predictions, shown, len(classes))
        shares = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
        if len(shown) < len(classes):
            shares[-1, -1] = np.nan  # it holds right and wrong predictions alike
        image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        axes.set(title=f"{title}: {np.mean(labels == predictions):.1%}", xlabel="predicted")
        axes.set_xticks(range(len(names)), names, rotation=45, ha="right", parse_math=False)
        axes.set_yticks(range(len(names)), names, parse_math=False)
        if len(names) <= _MOST_NUMBERED_CLASSES:
            for (row, column), count in np.ndenumerate(matrix):
                colour = "white" if shares[row, column] > 0.5 else "black"
                axes.text(column, row, str(count), ha="center", va="center", size=8, color=colour)
    row_of_axes[0].set_ylabel("true")
    figure.colorbar(image, ax=row_of_axes, shrink=0.7, label="share of the true class")
    for suffix in (".png", ".pdf"):
        save_figure(figure, stem.with_suffix(suffix))


def shown_classes(labels: np.ndarray, predictions: np.ndarray, classes: int) -> np.ndarray:
    """Return all classes if they fit, else the pairs of the commonest mistakes."""
    if classes <= _MOST_SHOWN_CLASSES:
        return np.arange(classes)
    mistakes = (labels.astype(np.int64) * classes + predictions)[labels != predictions]
    pairs, counts = np.unique(mistakes, return_counts=True)
    commonest = np.stack(np.divmod(pairs[np.argsort(-counts, kind="stable")], classes), axis=1)
    order = np.concatenate([commonest.ravel(), np.arange(classes)])
    return order[np.sort(np.unique(order, return_index=True)[1])[:_MOST_SHOWN_CLASSES]]


def pooled_counts(
    labels: np.ndarray, predictions: np.ndarray, shown: np.ndarray, classes: int
) -> np.ndarray:
    """Rows are true classes and columns predicted ones. The last pool any that are not shown."""
    place, side = np.full(classes, len(shown)), min(classes, len(shown) + 1)
    place[shown] = np.arange(len(shown))
    cells = place[labels] * side + place[predictions]
    return np.bincount(cells, minlength=side**2).reshape(side, side)
