"""The plot of confusion matrices that `evaluate` and `transfer` write for classes."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ssl_trainers.utils.figures import COLUMN, PAGE, new_figure, save_figure, shortened, styled

_MOST_SHOWN_CLASSES, _MOST_NUMBERED_CLASSES = 40, 15
_LONGEST_NAME = 24
_OTHERS = "(all others)"

Outcomes = tuple[np.ndarray, np.ndarray]  # the labels and the predictions, as positions of classes


@styled()
def plot_confusion(stem: Path, panels: Mapping[str, Outcomes], classes: Sequence[str]) -> None:
    """Draw a panel for each title, coloured by the share of the true class, as PNG and PDF.

    Of many classes, those that the first panel confuses most are shown, and the rest are pooled.
    """
    shown = shown_classes(*next(iter(panels.values())), len(classes))
    names = [shortened(classes[number], _LONGEST_NAME) for number in shown]
    is_numbered = len(names) <= _MOST_NUMBERED_CLASSES
    names += [_OTHERS] * (len(shown) < len(classes))
    # These are inches: of a matrix, of its names, and of all that lies beside the matrices.
    side, text = max(1.5, (0.2 if is_numbered else 0.1) * len(names)), 0.05 * max(map(len, names))
    beside = text + 0.9
    shape = (1, len(panels)) if beside + side * len(panels) <= PAGE else (len(panels), 1)
    width = max(COLUMN, beside + side * shape[1])
    figure = new_figure((side + text + 0.5) * shape[0], width)
    if len(shown) < len(classes):
        figure.suptitle(f"The {len(shown)} most confused of {len(classes):,} classes")
    grid = figure.subplots(*shape, squeeze=False, sharey=True)
    for axes, (title, (labels, predictions)) in zip(grid.flat, panels.items(), strict=True):
        matrix = pooled_counts(labels, predictions, shown, len(classes))
        shares = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
        if len(shown) < len(classes):
            shares[-1, -1] = np.nan  # it holds right and wrong predictions alike
        image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        axes.set(title=f"{title}: {np.mean(labels == predictions):.1%}", xlabel="predicted")
        slanted = {
            "rotation": 45 if is_numbered else 90,
            "va": "center",
            "ha": "right",
            "rotation_mode": "anchor",
        }
        axes.set_xticks(range(len(names)), names, parse_math=False, **slanted)
        axes.set_yticks(range(len(names)), names, parse_math=False)
        axes.tick_params(labelsize=6)
        axes.spines[:].set_visible(False)
        if is_numbered:
            for (row, column), count in np.ndenumerate(matrix):
                colour = "white" if shares[row, column] > 0.5 else "black"
                axes.text(column, row, str(count), ha="center", va="center", size=5, color=colour)
    for axes in grid[:, 0]:
        axes.set_ylabel("true")
    figure.colorbar(image, ax=grid, shrink=0.5, label="share of the true class")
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
