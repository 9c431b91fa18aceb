"""The shards of one split of a Parquet data set are listed as a manifest of their rows."""

import logging
import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ssl_trainers.datasets.decode.options import ReadOptions
from ssl_trainers.datasets.first_release import AS_FIRST_RELEASED
from ssl_trainers.datasets.sources.class_names import (
    class_name,
    is_split_name,
)
from ssl_trainers.datasets.sources.columns import classes_in, label_column, refuse_split_column
from ssl_trainers.datasets.sources.containers.parquet import parquet_columns, parquet_container
from ssl_trainers.datasets.sources.containers.parts import with_parts
from ssl_trainers.datasets.sources.file_names import is_parquet_name
from ssl_trainers.datasets.sources.listing import NO_CLASS, Listing
from ssl_trainers.datasets.sources.table import Table, heading
from ssl_trainers.utils.console import log, with_progress
from ssl_trainers.utils.errors import UserError, first_few

_SHARD = re.compile(r"(.*)-\d+-of-(\d+)[^/]*\.parquet", re.IGNORECASE)  # the split, and the count
_ILLUSTRATIONS = 20  # A repository may have so many images for its README.


def shards_or_images(names: Sequence[str], images: list[str], source: str) -> list[str]:
    """Return the Parquet files among `names`, unless they merely describe the `images`."""
    shards = [] if AS_FIRST_RELEASED.get() else sorted(filter(is_parquet_name, names))
    is_repository = any(map(_SHARD.fullmatch, shards)) and len(images) <= _ILLUSTRATIONS
    if shards and images:
        left = images if is_repository else shards
        log.info(f"Passing over {first_few(left)} in {source}. To read such a file, name it.")
    return shards if is_repository or not images else images


def list_rows(files: Listing, source: str, with_classes: bool, reading: ReadOptions) -> Listing:
    """List the rows of the Parquet `files`, with a table of their other columns."""
    _refuse_several_splits(files.names, source)
    containers, named = {}, list[str]()
    cells: dict[str, list[str]] = {}
    count = 0
    for row in with_progress(range(len(files.names)), "Reading Parquet files", len(files.names)):
        containers[files.names[row]] = container = parquet_container(files, row, reading.image_key)
        own = parquet_columns(files, row)
        named += own.named_classes
        for title in dict.fromkeys([*cells, *own.cells]):  # Shards may differ in their columns.
            column = cells.setdefault(title, [""] * count)
            column += own.cells.get(title) or [""] * container.part_count
        count += container.part_count
    rows = with_parts(files, containers, {})
    cells = {title: column for title, column in cells.items() if heading(title) != "path"}
    records = dict(enumerate(map(list, zip(rows.names, *cells.values(), strict=True))))
    table = Table(Path(source), records, ["path", *cells], 0, ",")
    refuse_split_column(table)
    classes = _classes(table, named, reading.label_key) if with_classes else None
    remarks = [(logging.WARNING, text) for text in _missing_shards(files.names, source)]
    return replace(rows, classes=classes or [NO_CLASS] * count, table=table, remarks=remarks)


def _classes(table: Table, named: Sequence[str], label_key: str | None) -> list[str] | None:
    if label_key and heading(label_key) not in table.headings:  # New data may have no labels.
        log.warning(
            f"{table.path} has no --label-key '{label_key}', so its images count as unlabelled. "
            f"Its columns are {first_few(table.titles[1:], 12)}."
        )
        return None
    column = table.column_headed(label_key) if label_key else label_column(table)
    if column is None and named:
        column = table.column_headed(named[0])
        log.info(f"The classes of {table.path} are '{named[0]}'. --label-key chooses others.")
    if column is None:
        return None
    if table.titles[column] in named:  # so even 'NA' is a class
        return list(map(class_name, table.cells(column)))
    is_list = any(cell.endswith(";") for cell in table.cells(column))
    return None if is_list else classes_in(table, column)


def _refuse_several_splits(names: Sequence[str], source: str) -> None:
    """Hugging Face names a split in its files or their folder, and a configuration in a folder."""
    patterns = set()
    for name in names:
        folder, file = posixpath.split(name)
        word = next((w for w in re.finditer(r"[^\W\d_]+", file) if is_split_name(w[0])), None)
        if shard := _SHARD.fullmatch(name):
            patterns.add(f"{shard[1]}-*.parquet")
        elif word:
            patterns.add(posixpath.join(folder, f"{file[: word.end()]}*.parquet"))
        elif any(map(is_split_name, folder.split("/"))):
            patterns.add(f"{folder}/*.parquet")
    if len(patterns) > 1:
        ordered = sorted(patterns, key=lambda pattern: ("train" not in pattern.lower(), pattern))
        base = source if not is_parquet_name(source) else posixpath.dirname(source)
        raise UserError(
            f"{source} holds several splits ({first_few(ordered)}), and pooling them would leak "
            f"held-out images into training. Name one, such as '{Path(base, ordered[0])}'."
        )


def _missing_shards(names: Sequence[str], source: str) -> list[str]:
    found = defaultdict(list)
    for shard in filter(None, map(_SHARD.fullmatch, names)):
        found[int(shard[2])].append(shard)
    return [
        f"{source} has {len(shards):,} of the {count:,} shards that their names count. If you "
        "meant all, download the rest."
        for count, shards in found.items()
        if len(shards) < count and not is_parquet_name(source)
    ]
