"""This module draws the effect of each setting in a sweep."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ssl_trainers.evaluation.sweep.space import shown_name
from ssl_trainers.metrics.scores import title_of
from ssl_trainers.report.captions import RANDOM_START
from ssl_trainers.utils.figures import (
    COLUMN,
    PAGE,
    PALETTE,
    add_legend,
    new_figure,
    series_look,
    shortened,
    styled,
)

_MOST_COLUMNS = 3
_LONGEST_LABEL = 24  # characters
_LETTERS_PER_INCH = 13
_BESIDE = 0.14  # of the space between two values, by which single trials stand aside


@styled()
def effects_chart(results: Mapping[str, Any]) -> Any:
    """Draw a panel for each setting: the mean and its interval at each value, and every trial."""
    effects, metric = results["effects"], results["ranked_by"]
    columns = 2 if len(effects) == 4 else min(len(effects), _MOST_COLUMNS)
    rows, width = math.ceil(len(effects) / columns), COLUMN if columns <= 2 else PAGE
    figure = new_figure(0.1 + 1.8 * rows, width)
    panels = figure.subplots(rows, columns, sharey=True, squeeze=False)
    handles: dict[str, Any] = {}
    for axes, effect in zip(panels.flat, effects, strict=False):
        handles |= _panel(axes, effect, results, (width - 0.5) / columns)
    for axes in panels.flat[len(effects) :]:
        axes.remove()
    for axes in panels[:, 0]:
        axes.set_ylabel(title_of(metric).replace("_", " "), parse_math=False)
    add_legend(figure, handles)
    return figure


def _panel(
    axes: Any, effect: Mapping[str, Any], results: Mapping[str, Any], inches: float
) -> dict[str, Any]:
    """Return the entries of the legend."""
    metric, name, values = results["ranked_by"], effect["setting"], effect["values"]
    if is_numeric := all(type(one["value"]) in (int, float) for one in values):
        values = sorted(values, key=lambda one: one["value"])
    settings = [entry["settings"][name] for entry in results["ranking"]]
    if effect["scale"]:
        is_logarithmic = effect["scale"] == "logarithmic"
        axes.set_xscale("log" if is_logarithmic else "linear")
        ends = np.array([one["value"] for one in values])
        places = np.sqrt(ends.prod(axis=1)) if is_logarithmic else ends.mean(axis=1)
        of_trials = np.array(settings, float)
        axes.update_datalim([(ends.min(), 0), (ends.max(), 0)], updatey=False)
        axes.tick_params("x", which="minor", labelbottom=False)
    else:
        places, listed = np.arange(len(values)), [one["value"] for one in values]
        of_trials = np.array([listed.index(value) + _BESIDE for value in settings])
        labels = [shortened(one["label"], _LONGEST_LABEL) for one in values]
        is_crowded = max(map(len, labels)) * len(labels) > _LETTERS_PER_INCH * inches
        slant = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
        axes.set_xticks(places, labels, parse_math=False, **slant)
        axes.set_xlim(-0.5, len(values) - 0.5)
        if is_crowded:  # The figure grows, so that the labels take no room from the panels.
            height = 0.5 * max(map(len, labels)) / _LETTERS_PER_INCH
            axes.figure.set_figheight(axes.figure.get_figheight() + height)
    axes.set_xlabel(shortened(shown_name(name), _LONGEST_LABEL), parse_math=False)
    axes.grid(axis="y")

    intervals = [one.get(f"{metric}_interval") or (math.nan, math.nan) for one in values]
    axes.vlines(places, *np.transpose(intervals), color=PALETTE[0], linewidth=0.8)
    look = series_look(0) | ({} if effect["scale"] or is_numeric else {"linestyle": ""})
    means = np.array([one[metric] for one in values], float)
    has_bars = np.isfinite(intervals).any()
    handles = {"mean" + ", 95% interval" * bool(has_bars): axes.plot(places, means, **look)[0]}

    figures = np.array([entry[metric] for entry in results["ranking"]], float)
    if effect["scale"] or len(results["effects"]) > 1:  # else each mean is one trial
        dots = {"color": PALETTE[4], "marker": "s", "markersize": 2, "linestyle": ""}
        (handles["trial"],) = axes.plot(of_trials, figures, zorder=1.9, **dots)
    if len(failed := of_trials[np.isnan(figures)]):
        foot = {"transform": axes.get_xaxis_transform(), "color": PALETTE[1]}
        (handles["failed"],) = axes.plot(failed, np.full(len(failed), 0.03), "x", **foot)
    if len(starts := results["references"]) == 1:  # With several networks, no one line is fair.
        line = {"color": PALETTE[6], "linestyle": "--", "linewidth": 0.7}
        handles[RANDOM_START] = axes.axhline(starts[0][metric], **line)
    axes.margins(y=0.1)
    return handles
