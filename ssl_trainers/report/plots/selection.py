"""This module chooses which plots a report has."""

from typing import Any, NamedTuple

from ssl_trainers.core.logs.diagnosis import RANK_TAG
from ssl_trainers.evaluators.features import PROBE_SIZE_TAG, PROBE_TAG
from ssl_trainers.report.contents import Contents, Run, estimate
from ssl_trainers.report.plots import charts

_CURVES = ("losses/", "accuracy/", "validation/", "score/", "probe/", "features/", "embedding/")
_LAST_CURVES = ("learning_rate", "examples_per_second")
_MOST_CURVES = 16


class Plots(NamedTuple):
    """The plots are Matplotlib figures."""

    overview: dict[str, Any]  # by title
    curves: dict[str, Any]  # by run

    @classmethod
    def of(cls, contents: Contents) -> "Plots":
        curves = {run.name: _curves(run) for run in contents.runs if run.lines}
        return cls(_overview(contents) | _transfers(contents), curves)


def _overview(contents: Contents) -> dict[str, Any]:
    by_labels: dict[str, charts.Points] = {}
    references = [run.name for run in contents.runs if run.record.method.endswith("supervised")]
    for ranking in (one for one in contents.rankings if not one.is_test):
        for entry in ranking.results["ranking"]:
            name = ranking.prefix + entry["method"]
            by_labels[name] = entry.get("accuracy_by_labels_per_class")
            references += [name] * entry.get("reference", False)
    looks = charts.styles([*by_labels, *(run.name for run in contents.runs)], references)

    def over_time(tag: str) -> dict[str, charts.Points]:
        return {
            run.name: [(seconds / 60, value) for seconds, value in run.series(tag, "seconds")]
            for run in contents.runs
        }

    minutes = "minutes of training"
    wanted = {
        "Accuracy against time": (over_time(PROBE_TAG), (minutes, "kNN probe"), False),
        "Accuracy against labels": (by_labels, ("labels per class", "accuracy"), True),
        "Effective rank against time": (over_time(RANK_TAG), (minutes, "effective rank"), False),
    }
    return {
        title: charts.line_chart(drawn, looks, labels, log_x)
        for title, (series, labels, log_x) in wanted.items()
        if (drawn := {name: points for name, points in series.items() if points})
    }


def _transfers(contents: Contents) -> dict[str, Any]:
    plots = {}
    for metric, transfers in contents.transfers_by_metric.items():
        rows = {
            name: [
                estimate(results, key) for key in (metric, f"baseline_{metric}") if key in results
            ]
            for name, results in transfers.items()
        }
        title = "Accuracy" if metric == "accuracy" else metric
        plots[f"{title} after transfer"] = charts.gain_chart(rows, metric)
    return plots


def _curves(run: Run) -> Any:
    logged = dict.fromkeys(tag for line in run.lines for tag in line if tag != PROBE_SIZE_TAG)
    tags = [tag for prefix in _CURVES for tag in logged if tag.startswith(prefix)] or ["loss"]
    tags = [*tags[: _MOST_CURVES - len(_LAST_CURVES)], *_LAST_CURVES]
    return charts.panels({tag: run.series(tag) for tag in tags if tag in logged})
