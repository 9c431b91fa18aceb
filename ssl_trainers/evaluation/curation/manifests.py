"""These functions write rows of any source as a manifest, whose paths start where it lies."""

import io
import os
import posixpath
from collections import UserString
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from ssl_trainers.core.state.earlier_outputs import remember
from ssl_trainers.core.state.output_guard import foreign_file_error
from ssl_trainers.datasets.image_set import UNLABELLED, ImageSet
from ssl_trainers.datasets.sources.archive import find_archive
from ssl_trainers.datasets.sources.arrays import read_npz
from ssl_trainers.datasets.sources.class_names import NUMBER
from ssl_trainers.datasets.sources.columns import (
    filled_columns,
    holds_files,
    is_unknown,
    label_column,
)
from ssl_trainers.datasets.sources.file_names import is_parquet_name
from ssl_trainers.datasets.sources.listing import NO_CLASS, Listing
from ssl_trainers.datasets.sources.manifest import MANIFEST_SUFFIXES
from ssl_trainers.datasets.sources.own_outputs import MARKER
from ssl_trainers.datasets.sources.python_data import is_items
from ssl_trainers.datasets.sources.table import CLASS_HEADINGS, Table, heading
from ssl_trainers.utils.files import atomic_path, write_json
from ssl_trainers.utils.tables import write_csv

PATH, LABEL, MASK = "path", "label", "mask"
Columns = dict[str, list[str]]  # by title; paths are absolute


def has_paths(source: str, listing: Listing | None) -> bool:
    """A manifest cannot name the rows of an array, or the examples of a Python data set."""
    return listing is not None and not is_items(source)


def absolute_paths(source: str, listing: Listing | None, names: Sequence[str]) -> list[str]:
    """The path of an archive's member leads through the archive."""
    root = Path(source)
    if listing and root.suffix.lower() in MANIFEST_SUFFIXES:
        root = listing.image_root or root.parent
    is_archive = find_archive(root) and not is_parquet_name(root.name)
    base = os.path.realpath(root if root.is_dir() or is_archive or not listing else root.parent)
    return [posixpath.join(base, name) for name in names]


def listed_columns(source: str, listing: Listing) -> Columns:
    """Return a row for each of the listing's names, with all that the source says of it."""
    columns = {PATH: absolute_paths(source, listing, listing.names)}
    if table := listing.table:
        for number, title in _titles(table, any(listing.classes)).items():
            cells = table.cells(number)
            if holds_files(cells):
                paths = absolute_paths(source, listing, [c.replace("\\", "/") for c in cells])
                cells = [
                    "" if is_unknown(c) else path for c, path in zip(cells, paths, strict=True)
                ]
            elif table.separator == ";":  # Among commas, 1,500 might count thousands.
                cells = [c.replace(",", ".") if NUMBER.fullmatch(c) else c for c in cells]
            columns[title] = cells
    elif masks := listing.masks:
        paths = absolute_paths(source, listing, masks.files.names)
        columns[MASK] = [paths[masks.rows[n]] if n in masks.rows else "" for n in listing.names]
    # The classes of a Parquet file may come from a column that no manifest would take for them.
    if not listing.masks and (not table or (any(listing.classes) and not class_title(columns))):
        columns[LABEL] = list(listing.classes)
    return columns


def _titles(table: Table, has_classes: bool) -> dict[int, str]:
    """Give each column a heading of its own, but for the paths and for row numbers."""
    filled, titles = filled_columns(table), dict[int, str]()
    for number in range(len(next(iter(table.records.values())))):
        title = "".join(table.titles[number : number + 1])
        is_class = has_classes and not title and [number] == filled
        if number in filled or (
            title and (heading(title) == "split" or not any(table.cells(number)))
        ):
            is_free = title and heading(title) not in map(heading, (PATH, *titles.values()))
            titles[number] = LABEL if is_class else title if is_free else f"column {number + 1}"
    return titles


def target_titles(columns: Columns) -> list[str]:
    """Return the titles of the columns that hold anything but paths and splits."""
    table = _as_table(columns)
    return [table.titles[number] for number in filled_columns(table)]


def class_title(columns: Columns) -> str | None:
    """Return the title of the column that a reader would take the classes from."""
    if (headed := label_column(_as_table(columns))) is not None:
        return list(columns)[headed]
    others = [title for title in target_titles(columns) if not holds_files(columns[title])]
    return others[0] if len(others) == 1 else None


def is_label_heading(title: str) -> bool:
    return heading(title).removesuffix("s") in {known.removesuffix("s") for known in CLASS_HEADINGS}


def _as_table(columns: Columns) -> Table:
    records = dict(enumerate(map(list, zip(*columns.values(), strict=True))))
    return Table(Path(), records, list(columns), list(columns).index(PATH), ",")


def rows_of(columns: Columns, rows: Sequence[int]) -> Columns:
    return {title: [cells[row] for row in rows] for title, cells in columns.items()}


def saved_as_files(images: ImageSet, folder: Path, command: str) -> Columns:
    """Save images that have no path under their row numbers. No other file is ever replaced."""
    paths, is_measured = [], images.reading.is_measured
    for name, pixels in zip(images.paths, _as_given(images), strict=True):
        file, planes = io.BytesIO(), pixels if pixels.shape[-1] > 1 else pixels[..., 0]
        if is_measured:
            tifffile.imwrite(file, planes, photometric="minisblack", planarconfig="contig")
        else:
            picture = np.rint(planes * (255 / images.white)).astype(np.uint8)
            Image.fromarray(picture).save(file, "PNG")
        paths.append(path := folder / f"{name}.{'tif' if is_measured else 'png'}")
        if path.exists() and path.read_bytes() != file.getvalue():
            raise foreign_file_error(path, command)
        with atomic_path(path) as scratch:
            scratch.write_bytes(file.getvalue())
    write_json(folder / MARKER, {"command": command})
    classes = [NO_CLASS if n == UNLABELLED else images.classes[n] for n in images.labels]
    return {PATH: list(map(os.path.realpath, paths)), LABEL: classes}


def _as_given(images: ImageSet) -> Iterable[np.ndarray]:
    """Arrays keep their size, and measurements the channels that --image-channels leaves out."""
    if images.listing:
        return images.raw(np.arange(len(images)))
    if images.reading.is_measured:
        return read_npz(Path(images.source))[0][images.rows]
    return map(images.original, range(len(images)))


def write_manifest(path: Path, columns: Columns, is_absolute: bool) -> None:
    """Paths to files nearby are relative, so that the manifest can move along with them."""
    folder = os.path.realpath(path.parent)
    nearby = os.path.join(os.path.dirname(folder), "")

    def spelled(cell: str, is_file: bool) -> object:
        if is_file and not is_absolute and cell.startswith(nearby):
            cell = Path(os.path.relpath(cell, folder)).as_posix()
            return cell if cell[0].isalnum() or cell[0] == "." else f"./{cell}"
        return UserString(cell) if NUMBER.fullmatch(cell) else cell  # −1 is no formula.

    are_files = {title: title == PATH or holds_files(cells) for title, cells in columns.items()}
    write_csv(path, {t: [spelled(cell, are_files[t]) for cell in columns[t]] for t in columns})
    remember(path)
