"""The report is one HTML page that needs no other file, no script and no network."""

import base64
from importlib import resources
from typing import Any

from ssl_trainers.evaluation.compare.ranking import remarks
from ssl_trainers.metrics.scores import further_metrics
from ssl_trainers.report.contents import Contents, Run, metric_of
from ssl_trainers.report.plots.selection import Plots
from ssl_trainers.utils.figures import rendered

_CAPTIONS = {
    "features-neighbours": "each row: an image, then its nearest neighbours by features",
    "features-tsne": "t-SNE of the features",
    "worst-mistakes": "the worst mistakes on held-out labels; some may be wrong labels",
    "held-out-errors": "the errors on held-out labels",
    "imgs-masks": "the worst images of a training batch, their masks, and the predictions",
    "least-certain": "the least certain images of the pool, which are worth labelling",
    "weights-conv_1": "the first layer's filters",
}


def render_page(contents: Contents, plots: Plots) -> str:
    import jinja2

    text = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    template = jinja2.Template(text, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    differing, common = _settings(contents.runs)
    page = template.render(
        contents=contents,
        charts={title: rendered(figure, "svg") for title, figure in plots.overview.items()},
        curves={name: rendered(figure, "svg") for name, figure in plots.curves.items()},
        differing=differing,
        common=common,
        captions=_CAPTIONS,
        remarks=remarks,
        metric_of=metric_of,
        further_metrics=further_metrics,
        address=_data_url,
    )
    return page.encode(errors="replace").decode()  # file names need not be valid text


def _settings(runs: list[Run]) -> tuple[dict[str, list[str]], dict[str, str]]:
    """Return the settings that differ, with a value for each run, and those that all runs share."""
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


def _data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
