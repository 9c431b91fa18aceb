"""These functions draw a report's figures, each as wide as a paper's column or page."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from ssl_trainers.report.contents import Estimate
from ssl_trainers.utils.figures import (
    PAGE,
    PALETTE,
    add_legend,
    new_figure,
    series_look,
    shortened,
    styled,
    wrapped,
)

Points = Sequence[Sequence[float]]  # Each is x and y, and perhaps the ends of y's interval.

_MOST_POINTS, _MOST_MARKERS = 200, 12
_COLUMNS = 4
_DODGE = 0.035  # of the axis, over which the error bars at one place are spread
_LONGEST_LINE = 24  # characters of a label beside a plot


def styles(names: Sequence[str], references: Collection[str]) -> dict[str, dict[str, Any]]:
    """Give each name a colour and a marker that it keeps from plot to plot. Methods come first."""
    order = sorted(dict.fromkeys(names), key=references.__contains__)
    return {name: series_look(n, name in references) for n, name in enumerate(order)}


@styled()
def line_chart(
    series: Mapping[str, Points],
    looks: Mapping[str, Mapping[str, Any]],
    labels: tuple[str, str],
    log_x: bool = False,
) -> Any:
    """Draw a line for each name, with an error bar at each point that has an interval.

    Series on a logarithmic axis share their places, so each is moved sideways a little.
    """
    figure = new_figure(2.2)
    axes, handles = figure.subplots(), {}
    places = sorted({point[0] for points in series.values() for point in points})
    spread = (places[-1] / places[0]) ** _DODGE if log_x else 1
    for number, (name, points) in enumerate(series.items()):
        padded = [(*point, math.nan, math.nan)[:4] for point in points]
        x, y, lows, highs = np.array(padded, float).T
        x *= spread ** ((number + 0.5) / len(series) - 0.5)
        marked = slice(len(x) - 1, None, -math.ceil(len(x) / _MOST_MARKERS))
        (handles[name],) = axes.plot(x, y, markevery=marked, **looks[name])
        bars = x[marked], lows[marked], highs[marked]
        axes.vlines(*bars, color=looks[name]["color"], linewidth=0.6, alpha=0.7, zorder=1.9)
    if log_x:
        ticks = _spaced(places)
        axes.set_xscale("log")
        axes.set_xticks(ticks, [f"{tick:.0f}" for tick in ticks])
        axes.minorticks_off()
    has_bars = any(len(point) > 2 for points in series.values() for point in points)
    axes.set(xlabel=labels[0], ylabel=labels[1] + " (95% CI)" * has_bars)
    axes.grid()
    add_legend(figure, handles)
    return figure


@styled()
def gain_chart(rows: Mapping[str, Sequence[Estimate]], metric: str = "accuracy") -> Any:
    """Plot the figures of a pretrained and, if there is one, a random start for each name."""
    labels = [wrapped(name, _LONGEST_LINE) for name in rows]
    lines = max(label.count("\n") + 1 for label in labels)
    figure = new_figure(0.5 + (0.1 + 0.115 * lines) * len(rows))
    axes, handles = figure.subplots(), {}
    for side, (start, shift) in enumerate({"pretrained": -0.14, "random start": 0.14}.items()):
        points = [(n + shift, *row[side]) for n, row in enumerate(rows.values()) if side < len(row)]
        if not points:
            continue
        heights, values, lows, highs = np.array(points).T
        look = series_look(side, is_reference=bool(side)) | {"linestyle": ""}
        axes.hlines(heights, lows, highs, color=look["color"])
        (handles[start],) = axes.plot(values, heights, **look)
    axes.set_yticks(range(len(rows)), labels, parse_math=False)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.set_xlabel(f"{metric} (95% CI)", parse_math=False)
    axes.locator_params("x", nbins=5)
    axes.grid(axis="x")
    add_legend(figure, handles)
    return figure


@styled()
def panels(series: Mapping[str, Points]) -> Any:
    """Draw a small plot against the step for each tag."""
    from matplotlib.ticker import MaxNLocator  # slow to import

    rows = math.ceil(len(series) / _COLUMNS)
    figure = new_figure(height := 0.1 + 1.3 * rows, PAGE)
    figure.set_layout_engine("none")  # It would take seconds over so many axes.
    spacing = {"wspace": 0.36, "hspace": 0.55, "top": 1 - 0.2 / height, "bottom": 0.36 / height}
    grid = figure.add_gridspec(rows, _COLUMNS, left=0.07, right=0.98, **spacing)
    for number, (tag, points) in enumerate(series.items()):
        axes = figure.add_subplot(grid[number])
        groups = np.array_split(np.array(points), min(len(points), _MOST_POINTS))
        steps, values = np.array([group.mean(axis=0) for group in groups]).T
        axes.plot(steps, values, color=PALETTE[0], marker="." * (len(steps) < 20))
        axes.set_title(shortened(tag, 28), size=7, loc="left", y=1.02, parse_math=False)
        axes.xaxis.set_major_locator(MaxNLocator(3, integer=True))
        axes.yaxis.set_major_locator(MaxNLocator(4))
        axes.yaxis.set_major_formatter("{x:g}")  # An offset would collide with the title.
        axes.tick_params(labelsize=6)
        axes.grid()
        if number >= len(series) - _COLUMNS:
            axes.set_xlabel("step", size=7)
    return figure


def _spaced(places: Sequence[float]) -> list[float]:
    """Thin the ticks of a logarithmic axis, from the right, until their labels have room."""
    span, ticks = math.log(places[-1] / places[0]), [places[-1]]
    for place in reversed(places[:-1]):
        digits = len(f"{place:.0f}{ticks[-1]:.0f}") / 2
        if math.log(ticks[-1] / place) > 0.027 * (digits + 0.7) * span:
            ticks.append(place)
    return ticks[::-1]
