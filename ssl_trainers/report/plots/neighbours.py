"""These plots show queries beside the images that were retrieved for them."""

import posixpath
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ssl_trainers.datasets.embeddings import Embeddings, thumbnails
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.datasets.sampling.draws import evenly_spaced
from ssl_trainers.utils.figures import picture_grid, shortened

_QUERIES, _NEIGHBOURS = 8, 5
_LONGEST_NAME, _HEIGHT = 14, 128
_MARKS = {None: ("", "black"), True: ("✓ ", "tab:blue"), False: ("✗ ", "tab:red")}


class _Cell(NamedTuple):
    pixels: np.ndarray
    title: str
    label: int  # negative if there is none


def plot_neighbours(path: Path, queries: ImageSet, gallery: ImageSet, ranked: np.ndarray) -> None:
    """Plot a row for each of a few queries. `ranked` [Q, k] holds positions in the gallery."""

    def cell(images: ImageSet, position: int) -> _Cell:
        label = images.labels[position]
        return _Cell(images.pictures(np.array([position]))[0], images.classes[label], label)

    rows = [
        [cell(queries, query), *(cell(gallery, found) for found in ranked[query, :_NEIGHBOURS])]
        for query in _example_queries(queries.labels)
    ]
    _plot(path, rows)


def plot_matches(
    path: Path,
    queries: Embeddings,
    gallery: Embeddings,
    ranked: np.ndarray,
    labels: Sequence[np.ndarray],
) -> None:
    """Do what `plot_neighbours` does for stored embeddings. In `ranked`, −1 is no position."""

    def cells(side: Embeddings, own_labels: np.ndarray, rows: list[int]) -> dict[int, _Cell]:
        pictures, titles = thumbnails(side, rows, _HEIGHT), side.identities or side.paths or []
        return {
            row: _Cell(picture, posixpath.basename(titles[row]), own_labels[row])
            for row, picture in zip(rows, pictures, strict=True)
        }

    shown = {
        query: [int(n) for n in ranked[query] if n >= 0] for query in _example_queries(labels[0])
    }
    query_cells = cells(queries, labels[0], list(shown))
    found = cells(gallery, labels[1], [row for rows in shown.values() for row in rows])
    _plot(
        path, [[query_cells[query], *(found[row] for row in rows)] for query, rows in shown.items()]
    )


def _example_queries(labels: np.ndarray) -> list[int]:
    places = evenly_spaced(len(labels), _QUERIES)
    return np.argsort(labels, kind="stable")[places].tolist()


def _plot(path: Path, rows: list[list[_Cell]]) -> None:
    def captioned(cell: _Cell, query: _Cell) -> tuple[np.ndarray, str, str]:
        is_judged = cell is not query and min(cell.label, query.label) >= 0
        mark, colour = _MARKS[bool(cell.label == query.label) if is_judged else None]
        return cell.pixels, mark + shortened(cell.title, _LONGEST_NAME), colour

    cells = [[captioned(cell, row[0]) for cell in row] for row in rows]
    picture_grid(path, "query, then its nearest neighbours", cells)
