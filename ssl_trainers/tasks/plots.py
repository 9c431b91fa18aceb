"""These plots show the errors of tags and of numbers, as PNG and PDF."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ssl_trainers.datasets.sampling.draws import evenly_spaced
from ssl_trainers.metrics.scores import Scores
from ssl_trainers.utils.figures import (
    PALETTE,
    add_legend,
    new_figure,
    save_figure,
    series_look,
    shortened,
    styled,
)

_MOST_TAGS, _MOST_COLUMNS, _MOST_POINTS = 40, 6, 2000
_LONGEST_NAME = 24


@styled()
def plot_precisions(
    stem: Path, series: Mapping[str, np.ndarray], chance: np.ndarray, names: Sequence[str]
) -> None:
    """Show each tag's average precision, worst first. By chance it is the tag's share."""
    first = next(iter(series.values()))
    shown = np.argsort(first)[: min(np.isfinite(first).sum(), _MOST_TAGS)]
    figure, rows = new_figure(0.5 + 0.15 * len(shown)), range(len(shown))
    axes = figure.subplots()
    handles = {"chance": axes.barh(rows, chance[shown], 0.6, color="#dde1e6")}
    for number, (title, values) in enumerate(series.items()):
        look = series_look(number, is_reference=bool(number)) | {"linestyle": ""}
        (handles[title],) = axes.plot(values[shown], rows, clip_on=False, **look)
    axes.set_yticks(rows, [shortened(names[n], _LONGEST_NAME) for n in shown], parse_math=False)
    worst = f" of the {len(shown)} worst tags" * (len(shown) == _MOST_TAGS)
    axes.set(xlabel=f"average precision{worst}", xlim=(0, 1), ylim=(len(shown) - 0.5, -0.5))
    add_legend(figure, handles)
    _save(figure, stem)


@styled()
def plot_estimates(stem: Path, panels: Mapping[str, Scores], names: Sequence[str]) -> None:
    """Plot the estimates against the truth, in a row for each of the first columns."""
    count = min(len(names), _MOST_COLUMNS)
    figure = new_figure(1.8 * count)
    grid = figure.subplots(count, len(panels), squeeze=False, sharex="row", sharey="row")
    for column, row_of_axes in enumerate(grid):
        name = shortened(names[column], _LONGEST_NAME)
        for axes, (title, scores) in zip(row_of_axes, panels.items(), strict=True):
            shown = evenly_spaced(scores.count, _MOST_POINTS)
            truth, estimates = scores.targets[shown, column], scores.predictions[shown, column]
            axes.scatter(truth, estimates, 5, PALETTE[0], alpha=0.5, linewidths=0)
            ends = np.fmin.reduce(truth), np.fmax.reduce(truth)
            axes.plot(ends, ends, color="#8a8f98", linewidth=0.8)
            axes.set_title(title, parse_math=False)
            axes.set_xlabel(f"true {name}", parse_math=False)
        row_of_axes[0].set_ylabel("estimate")
    _save(figure, stem)


def _save(figure: Any, stem: Path) -> None:
    for suffix in (".png", ".pdf"):
        save_figure(figure, stem.with_suffix(suffix))
