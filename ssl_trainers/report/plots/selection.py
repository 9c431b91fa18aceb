"""This module chooses which plots a report has."""

from collections import defaultdict
from typing import Any, NamedTuple

from ssl_trainers.core.logs.diagnosis import RANK_TAG
from ssl_trainers.evaluators.features import PROBE_SIZE_TAG, PROBE_TAG
from ssl_trainers.report.contents import Contents, Run, estimate, probe_interval
from ssl_trainers.report.plots import charts
from ssl_trainers.report.plots.effects import effects_chart

_CURVES = ("losses/", "accuracy/", "validation/", "score/", "probe/", "features/", "embedding/")
_LAST_CURVES = ("learning_rate", "examples_per_second")
_MOST_CURVES = 16
_MODES = {"knn": "kNN", "linear": "linear", "finetune": "fine-tuned", None: "monitored kNN"}


class Plots(NamedTuple):
    """The plots are Matplotlib figures."""

    overview: dict[str, Any]  # by title
    curves: dict[str, Any]  # by run

    @classmethod
    def of(cls, contents: Contents) -> "Plots":
        curves = {run.name: _curves(run) for run in contents.runs if run.lines}
        return cls(_overview(contents) | _effects(contents) | _transfers(contents), curves)


def _overview(contents: Contents) -> dict[str, Any]:
    """Accuracies of different classifiers do not compare, so each has a plot against labels."""
    by_labels: dict[str, dict[str, charts.Points]] = defaultdict(dict)
    names, references = (
        [],
        {r.name for r in contents.runs if r.record.method.endswith("supervised")},
    )
    for ranking in (one for one in contents.rankings if not one.is_test):
        classifier = _MODES[ranking.results.get("settings", {}).get("mode")]
        for entry in ranking.results["ranking"]:
            names.append(name := ranking.prefix + entry["method"])
            references |= {name} if entry.get("reference") else set()
            if points := entry.get("accuracy_by_labels_per_class"):
                ends = {n: rest for n, *rest in entry.get("intervals_by_labels_per_class", ())}
                by_labels[classifier][name] = [(n, y, *ends.get(n, ())) for n, y in points]

    minutes, wanted = "minutes of training", {}
    probes = {run.name: _against_minutes(run, PROBE_TAG) for run in contents.runs}
    wanted["Accuracy against time"] = probes, (minutes, "kNN accuracy"), False
    for number, (classifier, series) in enumerate(by_labels.items()):
        title = "Accuracy against labels" + f", {classifier}" * bool(number)
        wanted[title] = series, ("labels per class", f"{classifier.split()[-1]} accuracy"), True
    ranks = {run.name: _against_minutes(run, RANK_TAG) for run in contents.runs}
    wanted["Effective rank against time"] = ranks, (minutes, "effective rank"), False

    names = [name for name in names if any(series.get(name) for series, *_ in wanted.values())]
    legend = {name: str(contents.captions[name]) for name in names}
    looks = {legend[name]: look for name, look in charts.styles(names, references).items()}
    return {
        title: charts.line_chart(drawn, looks, labels, log_x)
        for title, (series, labels, log_x) in wanted.items()
        if (drawn := {legend[name]: series[name] for name in names if series.get(name)})
    }


def _against_minutes(run: Run, tag: str) -> charts.Points:
    tested = run.latest(PROBE_SIZE_TAG) if tag == PROBE_TAG else None
    return [
        (seconds / 60, value, *probe_interval(value, tested))
        for seconds, value in run.series(tag, "seconds")
    ]


def _effects(contents: Contents) -> dict[str, Any]:
    return {
        "Effect of each setting" + f", {name}" * (len(contents.sweeps) > 1): effects_chart(results)
        for name, results in contents.sweeps.items()
    }


def _transfers(contents: Contents) -> dict[str, Any]:
    plots = {}
    for metric, transfers in contents.transfers_by_metric.items():
        rows = {}
        for name, results in transfers.items():
            caption = contents.transfer_captions[name]
            rows["\n".join(filter(None, (caption.method, caption.network, caption.note)))] = [
                estimate(results, key) for key in (metric, f"baseline_{metric}") if key in results
            ]
        title = "Accuracy" if metric == "accuracy" else metric
        plots[f"{title} after transfer"] = charts.gain_chart(rows, metric)
    return plots


def _curves(run: Run) -> Any:
    logged = dict.fromkeys(tag for line in run.lines for tag in line if tag != PROBE_SIZE_TAG)
    tags = [tag for prefix in _CURVES for tag in logged if tag.startswith(prefix)] or ["loss"]
    tags = [*tags[: _MOST_CURVES - len(_LAST_CURVES)], *_LAST_CURVES]
    return charts.panels({tag: run.series(tag) for tag in tags if tag in logged})
