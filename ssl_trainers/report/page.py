"""The report is one HTML page that needs no other file, no script and no network."""

import base64
import io
from typing import Any

import numpy as np
from PIL import Image

from ssl_trainers.evaluation.compare.ranking import remarks
from ssl_trainers.metrics.scores import further_metrics
from ssl_trainers.report import sweeps
from ssl_trainers.report.captions import as_text
from ssl_trainers.report.contents import Contents, Run, metric_of
from ssl_trainers.report.plots.selection import Plots
from ssl_trainers.utils.figures import rendered

_CAPTIONS = {
    "features-neighbours": "each row: an image, then its nearest neighbours by features",
    "features-tsne": "a map of the set: t-SNE of the features",
    "features-components": "images, and the first three principal components of their feature maps",
    "worst-mistakes": "the worst mistakes on held-out labels; some may be wrong labels",
    "held-out-errors": "the errors on held-out labels",
    "imgs-masks": "the worst images of a training batch, their masks, and the predictions",
    "least-certain": "the least certain images of the pool, which are worth labelling",
    "weights-conv_1": "the first layer's filters",
}


def render_page(contents: Contents, plots: Plots) -> str:
    differing, common = _settings(contents.runs)
    return render_template(
        "page.html",
        contents=contents,
        charts={title: rendered(figure, "svg") for title, figure in plots.overview.items()},
        curves={name: rendered(figure, "svg") for name, figure in plots.curves.items()},
        differing=differing,
        common=common,
        captions=_CAPTIONS,
        remarks=remarks,
        sweeps=sweeps,
        metric_of=metric_of,
        further_metrics=further_metrics,
    )


def render_template(name: str, **values: Any) -> str:
    import jinja2

    loader = jinja2.PackageLoader("ssl_trainers", "report")
    pages = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    page = pages.get_template(name).render(**values, address=_data_url)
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
    rows = {name: [as_text(column.get(name)) for column in columns] for name in names}
    differing = {name: values for name, values in rows.items() if len(set(values)) > 1}
    return differing, {
        n: values[0] for n, values in rows.items() if n not in differing and values[0]
    }


def as_file(pixels: np.ndarray, kind: str = "PNG") -> bytes:
    Image.fromarray(pixels).save(file := io.BytesIO(), kind, quality=90)
    return file.getvalue()


def _data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
