"""`fit` takes the labels of several rounds as one manifest, which this module joins."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ssl_trainers.core.config.own_data import Data
from ssl_trainers.datasets.image_set import UNLABELLED
from ssl_trainers.datasets.sources.columns import is_unknown
from ssl_trainers.datasets.sources.file_names import is_example_name
from ssl_trainers.datasets.sources.table import heading
from ssl_trainers.evaluation.curation.manifests import (
    LABEL,
    PATH,
    Columns,
    class_title,
    has_paths,
    listed_columns,
    saved_as_files,
    target_titles,
    write_manifest,
)
from ssl_trainers.evaluation.curation.reading import Reader
from ssl_trainers.tasks.base import Task
from ssl_trainers.utils.errors import UserError


def each_source(data: Data) -> list[Any]:
    """A list of paths names several sources, unless it is a data set of image files."""
    is_list = isinstance(data, list | tuple) and len(data) > 0
    if is_list and all(isinstance(one, str | os.PathLike) for one in data):
        names = list(map(os.fspath, data))
        if not all(is_example_name(name) and not name.endswith(".parquet") for name in names):
            return list(dict.fromkeys(names))
    return [data]


def join_labels(sources: Sequence[str], reader: Reader, task: Task, out: Path) -> str:
    """Write the manifest `out`, with one row for each image, in which no filled cell is lost."""
    with_classes = task.opening.get("with_classes", True)
    rows: dict[str, dict[str, str]] = {}
    origins: dict[tuple[str, str], str] = {}
    titles = {PATH: PATH} | ({LABEL: LABEL} if with_classes else {})  # by heading
    for source in sources:
        columns = _columns(source, reader, with_classes, out.parent)
        paths = list(map(os.path.normpath, columns[PATH]))
        rows |= {path: {PATH: path} for path in paths if path not in rows}
        for own in target_titles(columns):
            title = titles.setdefault(heading(own), own)
            for path, cell in zip(paths, columns[own], strict=True):
                if is_unknown(cell):
                    continue
                origin = origins.setdefault((path, title), source)
                if (earlier := rows[path].setdefault(title, cell)) != cell:
                    raise UserError(
                        f"The {title} of {path} is '{earlier}' in {origin}, and '{cell}' in "
                        f"{source}. Correct one."
                    )
    joined = {title: [row.get(title, "") for row in rows.values()] for title in titles.values()}
    write_manifest(out, joined, is_absolute=True)
    return os.path.abspath(out)


def _columns(source: str, reader: Reader, with_classes: bool, folder: Path) -> Columns:
    listing = reader.list(source, with_classes)
    if not (listing and has_paths(source, listing)):
        images = reader.open(source, listing)
        labelled = images.subset(np.flatnonzero(images.labels != UNLABELLED))
        return saved_as_files(labelled, folder / f".{labelled.info().fingerprint}", "fit")
    columns = listed_columns(source, listing)
    if with_classes:  # Each source may have its own heading for them.
        columns.pop(class_title(columns) or LABEL, None)
        columns[LABEL] = list(listing.classes)
    return columns
