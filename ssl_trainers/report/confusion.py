"""Confusion plots."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ssl_trainers.report.figures import save_figure, shortened

_MOST_NAMED_CLASSES, _MOST_NUMBERED_CLASSES = 40, 15
_LONGEST_NAME = 24


def plot_confusion(stem: Path, counts: Mapping[str, np.ndarray], classes: Sequence[str]) -> None:
    """One panel for each matrix, coloured by the share of its true class; as PNG and PDF."""
    from matplotlib.figure import Figure  # slow to import

    side = min(9.0, 3.5 + 0.2 * len(classes))
    figure = Figure((side * len(counts) + 1, side), layout="constrained")
    panels = figure.subplots(1, len(counts), squeeze=False, sharey=True)[0]
    names = [shortened(name, _LONGEST_NAME) for name in classes]
    for axes, (title, matrix) in zip(panels, counts.items(), strict=True):
        shares = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
        image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        axes.set(title=f"{title}: {matrix.trace() / matrix.sum():.1%}", xlabel="predicted")
        if len(classes) <= _MOST_NAMED_CLASSES:
            ticks = range(len(classes))
            axes.set_xticks(ticks, names, rotation=45, ha="right", parse_math=False)
            axes.set_yticks(ticks, names, parse_math=False)
        if len(classes) <= _MOST_NUMBERED_CLASSES:
            for (row, column), count in np.ndenumerate(matrix):
                colour = "white" if shares[row, column] > 0.5 else "black"
                axes.text(column, row, str(count), ha="center", va="center", size=8, color=colour)
    panels[0].set_ylabel("true")
    figure.colorbar(image, ax=panels, shrink=0.7, label="share of the true class")
    for suffix in (".png", ".pdf"):
        save_figure(figure, stem.with_suffix(suffix))
