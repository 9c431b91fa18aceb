"""For classes, `fit` shows its worst mistakes and the least certain images of the pool."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.evaluation.fit.results import PICTURE_ENDING
from ssl_trainers.utils.figures import picture_grid, shortened

_ROWS, _COLUMNS, _LONGEST_NAME = 3, 8, 14


def draw_mistakes(folder: Path, labelled: ImageSet, held_out: np.ndarray) -> None:
    """Show the labels that the model disbelieved most while they were `held_out`."""
    predicted, trust = held_out.argmax(axis=1), held_out[np.arange(len(held_out)), labelled.labels]
    wrong = np.flatnonzero(predicted != labelled.labels)
    cells = [
        (labelled, n, f"{_name(labelled, labelled.labels[n])}\n→ {_name(labelled, predicted[n])}")
        for n in wrong[np.argsort(trust[wrong])][: _ROWS * _COLUMNS]
    ]
    _draw(folder / "worst-mistakes", "the label → the prediction while it was held out", cells)


def draw_uncertain(
    folder: Path, labelled: ImageSet, pools: Sequence[ImageSet], probabilities: np.ndarray
) -> None:
    """Show the images of the pool whose class is least certain."""
    places = [(pool, position) for pool in pools for position in range(len(pool))]
    cells: list[Any] = [
        (*places[n], f"{_name(labelled, probabilities[n].argmax())}\n{probabilities[n].max():.2f}")
        for n in np.argsort(probabilities.max(axis=1))[: _ROWS * _COLUMNS]
    ]
    _draw(folder / "least-certain", "the predicted class and its probability", cells)


def _name(labelled: ImageSet, number: int) -> str:
    return shortened(labelled.classes[number], _LONGEST_NAME)


def _draw(stem: Path, title: str, cells: Sequence[tuple[ImageSet, Any, str]]) -> None:
    drawn = [(images.pictures(np.array([n]))[0], text, "black") for images, n, text in cells]
    if rows := [drawn[start : start + _COLUMNS] for start in range(0, len(drawn), _COLUMNS)]:
        picture_grid(stem.with_name(stem.name + PICTURE_ENDING), title, rows)
