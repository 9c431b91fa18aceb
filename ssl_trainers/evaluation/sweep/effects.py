"""A setting's effect is the mean figure at each of its values, beside that at its first."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from ssl_trainers.evaluation.compare.ranking import difference
from ssl_trainers.evaluation.sweep.space import Trial, Varied, folder_name, shown_value
from ssl_trainers.metrics.intervals import mean_of

_PARTS = 3  # of a range


def effect_of(
    varied: Varied,
    trials: Sequence[Trial],
    estimates: Mapping[str, Any],
    metric: str,
    is_grid: bool,
) -> dict[str, Any]:
    """`estimates` has the `Jackknife` or `Bootstrap` of each trial that finished, by its name.

    In a grid, all values are averaged over the same values of the other settings: those with which
    none failed. Otherwise a value would gain by diverging beside a poor one.
    """

    def others(trial: Trial) -> str:
        return folder_name({name: value for name, value in trial.items() if name != varied.name})

    groups = _groups(varied, trials)
    finished = [[one for one in group if folder_name(one) in estimates] for _, _, group in groups]
    common = set.intersection(*({others(one) for one in group} for group in finished if group))
    is_matched = bool(common) and (is_grid or len(trials[0]) == 1)
    rows, first = [], None
    for (value, label, group), done in zip(groups, finished, strict=True):
        used = [folder_name(one) for one in done if others(one) in common or not is_matched]
        row = {"value": value, "label": label, "trials": len(used)}
        row |= {"failed": len(group) - len(done), metric: None}
        if used:
            mean = mean_of([estimates[name] for name in used])
            row |= summary(mean, metric)
            if first is not None:
                row["against_first"] = difference(*mean.gain_over(first))
            first = mean if first is None else first
        rows.append(row)
    scale = "logarithmic" if varied.is_logarithmic else "linear" if varied.is_range else None
    return {"setting": varied.name, "scale": scale, "is_matched": is_matched, "values": rows}


def summary(estimate: Any, metric: str) -> dict[str, Any]:
    return {
        metric: float(estimate.by_repeat.mean()),
        f"{metric}_interval": estimate.interval(),
        f"{metric}_by_repeat": estimate.by_repeat.tolist(),
    }


def _groups(varied: Varied, trials: Sequence[Trial]) -> list[tuple[Any, str, list[Trial]]]:
    """Return each value, or each part of a range as its ends, with its label and its trials."""
    if not varied.is_range:
        return [
            (value, shown_value(value), [one for one in trials if one[varied.name] == value])
            for value in varied.values
        ]
    low, high = varied.values
    edges = (np.geomspace if varied.is_logarithmic else np.linspace)(low, high, _PARTS + 1)
    edges = np.array([float(f"{edge:.12g}") for edge in edges])  # A round edge must be exact.
    parts = np.digitize([one[varied.name] for one in trials], edges[1:-1])
    groups = []
    for number, (start, end) in enumerate(pairwise(edges.tolist())):
        if isinstance(low, int) and isinstance(high, int):
            start, end = math.ceil(start), math.ceil(end) - (number < _PARTS - 1)
        label = " to ".join(dict.fromkeys(shown_value(varied.rounded(x)) for x in (start, end)))
        own = [one for one, part in zip(trials, parts, strict=True) if part == number]
        groups += [([start, end], label, own)] if start <= end else []
    return groups
