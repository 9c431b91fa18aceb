"""The table of a fit scores each ingredient on the same folds."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ssl_trainers.evaluation.fit.model import Learned
from ssl_trainers.evaluators.probes.splits import Split, scores_of
from ssl_trainers.tasks.base import Model, Task, Tested
from ssl_trainers.trainers.supervised.fitted import Branch

PICTURE_ENDING = "-0000000.png"  # as the montages of a run's step 0 have


class Outcomes(NamedTuple):
    """These are one ingredient's rows for the task's `metrics`."""

    by_fold: Sequence[np.ndarray]
    on_validation: np.ndarray | None


class Fit(NamedTuple):
    model: Learned
    ingredients: Mapping[str, Outcomes]  # by title; the last completes the model
    pool_images: int
    draw: Callable[[Path], None]  # writes pictures into the run's folder for them
    notes: Mapping[str, float] = {}  # for the validation set's figures


def plain_probe_title(branch: Branch) -> str:
    return f"a plain probe on {branch.origin} at {branch.side} px"


def tabulate(task: Task, fit: Fit, splits: Sequence[Split], whole: Split | None) -> dict[str, Any]:
    """Return the model's figures on the folds and on the `whole` split, with the table."""
    metric, table = task.metric, []
    for title, (by_fold, on_validation) in fit.ingredients.items():
        figures: dict[str, Any] = {metric: None, f"{metric}_interval": None} | _figures(
            task, splits, by_fold
        )
        row = {"ingredient": title, **{key: figures[key] for key in (metric, f"{metric}_interval")}}
        if whole and on_validation is not None:
            figures["validation"] = _figures(task, [whole], [on_validation]) | dict(fit.notes)
        table.append(row | {f"validation_{metric}": figures.get("validation", {}).get(metric)})
    return figures | {"metric": metric, "ingredients": table}


def draw_errors(
    folder: Path,
    task: Task,
    splits: Sequence[Split],
    by_fold: Sequence[np.ndarray],
    models: Sequence[Model] = (),
) -> None:
    """Draw the task's own plot of the held-out labels. A run keeps its pictures as PNG alone."""
    if splits:
        parts = [(split.test, model) for split, model in zip(splits, models, strict=False)]
        stem = folder / f"held-out-errors{PICTURE_ENDING}".removesuffix(".png")
        task.plot(
            stem,
            {"held out": Tested(scores_of(splits, by_fold, task), parts)},
            splits[0].test.info(),
        )
        stem.with_suffix(".pdf").unlink(missing_ok=True)


def _figures(
    task: Task, splits: Sequence[Split], predictions: Sequence[np.ndarray]
) -> dict[str, Any]:
    return (
        task.summary(scores_of(splits, predictions, task), splits[0].test.info()) if splits else {}
    )
