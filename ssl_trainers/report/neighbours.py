"""Queries beside what was retrieved for them."""

from pathlib import Path

import numpy as np

from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.report.figures import save_figure, shortened

_QUERIES, _NEIGHBOURS = 8, 5
_LONGEST_NAME = 14


def plot_neighbours(path: Path, queries: ImageSet, gallery: ImageSet, ranked: np.ndarray) -> None:
    """A row for each of a spread of queries. `ranked` [Q, k] holds positions in the gallery."""
    from matplotlib.figure import Figure  # slow to import

    by_class = np.argsort(queries.labels, kind="stable")
    shown = by_class[np.unique(np.linspace(0, len(queries) - 1, _QUERIES).astype(int))]
    ranked = ranked[:, :_NEIGHBOURS]
    figure = Figure((1.3 * (1 + ranked.shape[1]), 0.4 + 1.4 * len(shown)), layout="constrained")
    figure.suptitle("query, then its nearest neighbours")
    rows = figure.subplots(len(shown), 1 + ranked.shape[1], squeeze=False)
    for row, query in zip(rows, shown, strict=True):
        cells = [(queries, query), *((gallery, position) for position in ranked[query])]
        for axes, (images, position) in zip(row, cells, strict=True):
            label = images.labels[position]
            mark, colour = (
                ("✓ ", "tab:blue") if label == queries.labels[query] else ("✗ ", "tab:red")
            )
            mark, colour = ("", "black") if images is queries else (mark, colour)
            title = mark + shortened(images.classes[label], _LONGEST_NAME)
            axes.imshow(images.take(np.array([position]))[0])
            axes.set_title(title, color=colour, size=9, parse_math=False)
            axes.set_axis_off()
    save_figure(figure, path)
