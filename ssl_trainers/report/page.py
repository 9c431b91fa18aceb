"""One HTML page that needs no other file, no script and no network."""

import base64
from importlib import resources
from typing import Any

from ssl_trainers.core.diagnosis import RANK_TAG
from ssl_trainers.evaluation.contest import remarks
from ssl_trainers.evaluation.watching import PROBE_SIZE_TAG, PROBE_TAG
from ssl_trainers.report import charts
from ssl_trainers.report.contents import Contents, Run

_CURVES = ("losses/", "accuracy/", "validation/", "score/", "probe/", "features/", "embedding/")
_LAST_CURVES = ("learning_rate", "examples_per_second")
_MOST_CURVES = 16
_CAPTIONS = {
    "features-neighbours": "each row: an image, then its nearest neighbours by features",
    "features-tsne": "t-SNE of the features",
    "weights-conv_1": "the first layer's filters",
}


def render_page(contents: Contents) -> str:
    import jinja2

    text = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    template = jinja2.Template(text, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    differing, common = _settings(contents.runs)
    page = template.render(
        contents=contents,
        charts=_overview(contents),
        curves={run.name: _curves(run) for run in contents.runs if run.lines},
        differing=differing,
        common=common,
        captions=_CAPTIONS,
        remarks=remarks,
        address=_data_address,
    )
    return page.encode(errors="replace").decode()  # file names need not be valid text


def _overview(contents: Contents) -> dict[str, bytes]:
    by_labels: dict[str, charts.Points] = {}
    references = [run.name for run in contents.runs if run.record.method.endswith("supervised")]
    for _, results, prefix in contents.rankings:
        for entry in results["ranking"]:
            name = prefix + entry["method"]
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


def _curves(run: Run) -> bytes:
    logged = dict.fromkeys(tag for line in run.lines for tag in line if tag != PROBE_SIZE_TAG)
    tags = [tag for prefix in _CURVES for tag in logged if tag.startswith(prefix)] or ["loss"]
    tags = [*tags[: _MOST_CURVES - len(_LAST_CURVES)], *_LAST_CURVES]
    return charts.panels({tag: run.series(tag) for tag in tags if tag in logged})


def _settings(runs: list[Run]) -> tuple[dict[str, list[str]], dict[str, str]]:
    """Those that differ among the runs, with a value for each run, and those that all share."""
    columns = [
        {"method": run.record.method, **vars(run.record.sources)}
        | run.record.settings
        | run.record.runtime
        for run in runs
    ]
    names = dict.fromkeys(name for column in columns for name in column)
    rows = {name: [_as_text(column.get(name)) for column in columns] for name in names}
    differing = {name: values for name, values in rows.items() if len(set(values)) > 1}
    return differing, {
        n: values[0] for n, values in rows.items() if n not in differing and values[0]
    }


def _as_text(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(map(str, value))
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _data_address(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
