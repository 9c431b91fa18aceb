"""These functions draw a report's figures. Each imports Matplotlib, which is slow to load."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ssl_trainers.report.contents import Estimate
from ssl_trainers.utils.figures import shortened

Points = Sequence[tuple[float, float]]

_MOST_POINTS = 200
_COLUMNS = 4
_GREY = "#8a8f98"
_PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7a4fb5", "#8c6d31")
_MARKERS = "osD^vP"


def styles(names: Sequence[str], references: Sequence[str]) -> dict[str, dict[str, str]]:
    """Give each name a colour and a marker that it keeps from plot to plot."""
    methods = [name for name in dict.fromkeys(names) if name not in references]
    looks = {
        name: {"color": _PALETTE[n % len(_PALETTE)], "marker": _MARKERS[n % len(_MARKERS)]}
        for n, name in enumerate(methods)
    }
    return looks | {
        name: {"color": _GREY, "linestyle": "--", "marker": "*x+."[n % 4]}
        for n, name in enumerate(references)
    }


def line_chart(
    series: Mapping[str, Points],
    looks: Mapping[str, Mapping[str, Any]],
    labels: tuple[str, str],
    log_x: bool = False,
) -> Any:
    from matplotlib.figure import Figure
    from matplotlib.ticker import NullLocator

    figure = Figure((5.6, 3.4), layout="constrained")
    axes = figure.subplots()
    lines = [
        axes.plot(*zip(*points, strict=True), markersize=4.5, linewidth=1.5, **looks[name])[0]
        for name, points in series.items()
    ]
    if log_x:
        ticks = sorted({round(x) for points in series.values() for x, _ in points})
        ticks = [
            x for x, after in zip(ticks, [*ticks[1:], math.inf], strict=True) if after > 1.5 * x
        ]
        axes.set_xscale("log")
        axes.set_xticks(ticks, map(str, ticks))
        axes.xaxis.set_minor_locator(NullLocator())
    axes.set(xlabel=labels[0], ylabel=labels[1])
    _tidy(axes, 9)
    names = [shortened(name, 22) for name in series]
    legend = figure.legend(lines, names, loc="outside right upper", frameon=False, fontsize=9)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def gain_chart(rows: Mapping[str, Sequence[Estimate]], metric: str = "accuracy") -> Any:
    """Plot the figures of a pretrained and, if there is one, a random start for each name."""
    from matplotlib.figure import Figure

    figure = Figure((5.6, 1 + 0.4 * len(rows)), layout="constrained")
    axes = figure.subplots()
    starts = {"pretrained": (-0.14, _PALETTE[0], "o"), "random start": (0.14, _GREY, "s")}
    for side, (start, (shift, colour, marker)) in enumerate(starts.items()):
        points = [(n + shift, *row[side]) for n, row in enumerate(rows.values()) if side < len(row)]
        if not points:
            continue
        heights, values, lows, highs = np.array(points).T
        axes.hlines(heights, lows, highs, color=colour, linewidth=1.5)
        axes.plot(values, heights, marker, color=colour, markersize=4.5, label=start)
    axes.set_yticks(range(len(rows)), [shortened(name, 34) for name in rows], parse_math=False)
    axes.set(xlabel=f"{metric}, with its 95% interval", ylim=(len(rows) - 0.5, -0.5))
    _tidy(axes, 9)
    figure.legend(loc="outside upper right", ncols=2, frameon=False, fontsize=9)
    return figure


def panels(series: Mapping[str, Points]) -> Any:
    """Draw a small plot against the step for each tag."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    rows = math.ceil(len(series) / _COLUMNS)
    figure = Figure((11, 1.9 * rows))
    spacing = {"wspace": 0.28, "hspace": 0.55, "top": 1 - 0.15 / rows, "bottom": 0.15 / rows}
    grid = figure.add_gridspec(rows, _COLUMNS, left=0.05, right=0.99, **spacing)
    for number, (tag, points) in enumerate(series.items()):
        axes = figure.add_subplot(grid[number])
        groups = np.array_split(np.array(points), min(len(points), _MOST_POINTS))
        steps, values = np.array([group.mean(axis=0) for group in groups]).T
        axes.plot(steps, values, color=_PALETTE[0], linewidth=1.2, marker="." * (len(steps) < 20))
        axes.set_title(shortened(tag, 34), size=9, loc="left", parse_math=False)
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
        axes.yaxis.set_major_locator(MaxNLocator(4))
        _tidy(axes, 8)
    return figure


def _tidy(axes: Any, text_size: int) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e6e8eb", linewidth=0.8)
    axes.tick_params(labelsize=text_size)
