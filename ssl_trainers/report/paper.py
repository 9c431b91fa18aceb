"""This module writes a report's tables as CSV and LaTeX, and its plots as PDF."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ssl_trainers.evaluation.compare.ranking import remarks
from ssl_trainers.metrics.scores import metrics_in, title_of
from ssl_trainers.report.captions import RANDOM_START, Caption
from ssl_trainers.report.contents import Contents, estimate
from ssl_trainers.report.plots.selection import Plots
from ssl_trainers.report.sweeps import sweep_tables
from ssl_trainers.utils.figures import save_figure
from ssl_trainers.utils.files import json_in, write_json
from ssl_trainers.utils.tables import write_csv, write_latex

Row = dict[str, Any]  # a tuple is a value with the ends of its interval
_BY_CLASS = ("per_class_accuracy", "per_tag_average_precision", "per_class_iou")
# A paper has no use for the names of folders, and the others would not fit its page.
_ONLY_IN_CSV = ("method", "model", "transfer", "start", "seconds", "remarks")
_HEADINGS = {"trained_by": "method"}


def write_paper(folder: Path, contents: Contents, plots: Plots) -> None:
    """Replace the files of an earlier report, and leave whatever else is in `folder`."""
    index, written = folder / ".written.json", list[str]()
    earlier = json_in(index) or []

    def place(title: str, suffix: str) -> Path:
        stem = re.sub(r"[\W_]+", "-", title.lower()).strip("-")[:100]
        while stem + suffix in written:
            stem += "-2"
        written.append(stem + suffix)
        return folder / written[-1]

    tables = [(title, rows, _latex_columns(rows)) for title, rows in _tables(contents)]
    for name, results in contents.sweeps.items():
        suffix = f" {name}" * (len(contents.sweeps) > 1)
        tables += [(one.name + suffix, one.rows, one.for_latex) for one in sweep_tables(results)]
    for title, rows, for_latex in tables:
        write_csv(place(title, ".csv"), _columns([dict(_split_intervals(row)) for row in rows]))
        write_latex(place(title, ".tex"), for_latex)
    curves = {f"curves {name}": figure for name, figure in plots.curves.items()}
    for title, figure in (plots.overview | curves).items():
        save_figure(figure, place(title, ".pdf"))
    for stale in set(earlier) - set(written):
        (folder / Path(stale).name).unlink(missing_ok=True)
    write_json(index, written)


def _tables(contents: Contents) -> Iterator[tuple[str, list[Row]]]:
    is_alone = sum(not ranking.is_test for ranking in contents.rankings) == 1
    for title, results, prefix, is_test in contents.rankings:
        rows = [
            {"method": entry["method"], "model": entry["model"]}
            | _network(contents.captions[prefix + entry["method"]])
            | _measures(entry)
            | {name: entry.get(name) for name in ("effective_rank", "steps", "seconds")}
            | {"remarks": remarks(entry)}
            for entry in results["ranking"]
        ]
        yield f"ranking {'test' * is_test if is_alone else title}", rows
    for metric, transfers in contents.transfers_by_metric.items():
        suffix = "" if metric == "accuracy" else f" {metric}"
        has_tests = any("is_test" in results for results in transfers.values())
        starts, classes = list[Row](), list[Row]()
        for name, results in transfers.items():
            common = {"transfer": name, "start": None} | _network(contents.transfer_captions[name])
            common |= {"mode": results["protocol"]["mode"], "labels": results["training_images"]}
            common |= {"set": "test" if "is_test" in results else "validation"} if has_tests else {}
            starts += _transfer_rows(common, results)
            classes += _class_rows(common, results)
        yield f"transfers{suffix}", starts
        if classes:
            yield f"classes{suffix}", classes


def _network(caption: Caption) -> Row:
    return {
        "trained_by": caption.method,
        "backbone": caption.backbone or None,
        "image_size": caption.size or None,
    }


def _transfer_rows(common: Row, results: Mapping[str, Any]) -> Iterator[Row]:
    gain = {"gain": estimate(results, "gain")} if "gain" in results else {}
    yield common | {"start": "pretrained"} | _measures(results) | gain
    if gain:
        untrained = {"start": "random", "trained_by": RANDOM_START}
        yield common | untrained | _measures(results, "baseline_")


def _class_rows(common: Row, results: Mapping[str, Any]) -> Iterator[Row]:
    for key in filter(results.__contains__, _BY_CLASS):
        for label, figure in results[key].items():
            baseline = results.get(f"baseline_{key}", {}).get(label)
            yield common | {"class": label, "pretrained": figure, "random": baseline}


def _latex_columns(rows: list[Row]) -> dict[str, list[Any]]:
    """The effective rank stands in only where nothing better was measured."""
    columns = _columns(rows)
    is_measured = any(isinstance(cell, tuple) for row in rows for cell in row.values())
    dropped = *_ONLY_IN_CSV, *["effective_rank"] * is_measured
    return {
        _HEADINGS.get(key, title_of(key)).replace("_", " "): cells
        for key, cells in columns.items()
        if key not in dropped
    }


def _measures(results: Mapping[str, Any], prefix: str = "") -> Row:
    return {name: estimate(results, prefix + name) for name in metrics_in(results)}


def _split_intervals(row: Row) -> Iterator[tuple[str, Any]]:
    for name, cell in row.items():
        if isinstance(cell, tuple):
            yield from zip((name, f"{name}_low", f"{name}_high"), cell, strict=True)
        else:
            yield name, cell


def _columns(rows: list[Row]) -> dict[str, list[Any]]:
    names = dict.fromkeys(name for row in rows for name, cell in row.items() if cell is not None)
    return {name: [row.get(name) for row in rows] for name in names}
