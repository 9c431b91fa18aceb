"""A CSV manifest has a column of paths and, optionally, a column of classes."""

import os
import posixpath
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from unicodedata import normalize

from ssl_trainers.datasets.decode.options import AUTOMATIC, ReadOptions
from ssl_trainers.datasets.sources.archive import find_archive, images_by_folder, list_members
from ssl_trainers.datasets.sources.columns import (
    classes_in,
    filled_columns,
    holds_files,
    holds_fractions,
    holds_switches,
    label_column,
    merely_counts,
    refuse_split_column,
    surplus_cells,
)
from ssl_trainers.datasets.sources.examples import examples_in
from ssl_trainers.datasets.sources.file_names import (
    is_array_name,
    is_example_name,
    is_image_name,
    split_part,
)
from ssl_trainers.datasets.sources.folder import images_under, list_files
from ssl_trainers.datasets.sources.listing import NO_CLASS, Listing
from ssl_trainers.datasets.sources.table import (
    Table,
    read_table,
    unclosed_quote,
)
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import UserError, first_few
from ssl_trainers.utils.keys import digest

MANIFEST_SUFFIXES = (".csv", ".tsv")


def list_manifest(
    path: Path, image_root: Path | None, with_classes: bool = True, reading: ReadOptions = AUTOMATIC
) -> Listing:
    """A row names an image, a slice or a Parquet row, or else all in a volume or a folder."""
    table = read_table(path, is_image_name, is_array_name)
    cells, classes = manifest_rows(table, with_classes)
    rows, names = _with_folders_opened(cells, image_root or path.parent)
    if names != cells:
        table, classes = table.subset(rows), [classes[row] for row in rows]
    files, parts = zip(*map(split_part, names), strict=True)
    listing = replace(
        list_named(path, image_root, list(files), classes), table=table, image_root=image_root
    )
    listing = examples_in(listing, str(path), reading, parts)
    if listing.table and len(listing.names) > len(cells) == len(set(map(_normalised, cells))):
        _check_repeats(path, listing.table.lines, listing.names, listing.classes)
    return listing


def list_named(
    path: Path, image_root: Path | None, names: list[str], classes: list[str]
) -> Listing:
    """List the files that `path` names. `image_root` may be an archive, or a folder inside one."""
    if not (image_root and (place := find_archive(image_root))):
        return list_on_disk(path, image_root, names, classes)
    wanted = set(map(_normalised, names))
    members = list_members(*place, lambda name: _normalised(name) in wanted)
    positions = {_normalised(name): position for position, name in enumerate(members.names)}
    found = [positions.get(_normalised(name), -1) for name in names]
    _require_all(path, image_root, names, [position >= 0 for position in found])
    stamp = digest([members.stamp, *names])
    return replace(
        members.subset(found), names=names, classes=classes, stamp=stamp, is_excerpt=False
    )


def _with_folders_opened(cells: list[str], root: Path) -> tuple[list[int], list[str]]:
    """Replace each folder, such as that of a DICOM series, by its images. Return their rows too."""
    unknown = {c for c in cells if not (is_example_name(c) or split_part(c)[1])}
    if unknown and (place := find_archive(root)):
        inside = images_by_folder(*place, unknown)
    else:
        inside = {cell: images_under(root / cell) for cell in unknown if (root / cell).is_dir()}
    rows, names = [], []
    for row, cell in enumerate(cells):
        found = [posixpath.join(cell, name) for name in inside.get(cell, ())] or [cell]
        rows += [row] * len(found)
        names += found
    return rows, names


def list_on_disk(
    path: Path, image_root: Path | None, names: list[str], classes: list[str]
) -> Listing:
    """List plain files as the disk spells them. macOS decomposes accents; spreadsheets do not."""
    root = image_root or path.parent
    root = root.parent if root.is_file() else root  # The names of a file's parts start beside it.

    def spelling(name: str) -> str:
        forms = name, normalize("NFC", name), normalize("NFD", name)
        return next((form for form in forms if os.path.isfile(root / form)), "")

    found = list(map(spelling, names))
    _require_all(path, root, names, list(map(bool, found)))
    return list_files(root, found, classes)


def manifest_rows(table: Table, with_classes: bool = True) -> tuple[list[str], list[str]]:
    """Return the files that the manifest names, in its order, and their classes."""
    path, cells = table.path, table.cells(table.path_column)
    refuse_split_column(table)
    for line, cell in zip(table.records, cells, strict=True):
        if not cell:
            raise UserError(
                f"{path}, line {line}, has no image path. Fill it in or delete the row."
            )
    names = [cell.replace("\\", "/") for cell in cells]
    classes = _classes(table) if with_classes else [NO_CLASS] * len(names)
    _check_repeats(path, table.lines, names, classes)
    return names, classes


def _normalised(name: str) -> str:
    return normalize("NFC", posixpath.normpath(name))


def _require_all(path: Path, root: Path, names: list[str], found: list[bool]) -> None:
    files = dict(zip(names, found, strict=True))
    if missing := [name for name, is_there in files.items() if not is_there]:
        raise UserError(
            f"{len(missing)} of the {len(files)} files in {path} are not under {root}: "
            f"{first_few(missing)}. Correct the paths, or set --image-root."
        )


def _classes(table: Table) -> list[str]:
    path, records, headings = table.path, table.records, table.headings
    if (column := _class_column(table)) is None:
        return [NO_CLASS] * len(records)
    for line, row in records.items():
        if re.search(r"\n.*[,;\t|]", row[column]):
            raise unclosed_quote(path, line)
        if column == len(headings) - 1 and any(row[column + 1 :]):
            raise surplus_cells(table, line)
    return classes_in(table, column)


def _class_column(table: Table) -> int | None:
    if (headed := label_column(table)) is not None:
        return None if holds_files(table.cells(headed)) else headed
    for column in filter(partial(merely_counts, table), range(table.path_column)):
        log.warning(
            f"Column {column + 1} of {table.path} is taken for row numbers. If it holds classes, "
            "head it 'label'."
        )
    others = [n for n in filled_columns(table) if not holds_files(table.cells(n))]
    if len(others) > 1:
        ambiguity = (
            f"{table.path} has {len(others)} columns beside the paths, so the class is ambiguous. "
            "Head one of them 'label'; an empty 'label' column means no classes."
        )
        fractions = {n for n in others if holds_fractions(table.cells(n))}
        switches = {n for n in others if holds_switches(table.cells(n))}
        if not fractions and len(switches) < 2:
            raise UserError(f"{ambiguity} For tags or numbers, give --task.")
        if len(fractions | switches) < len(others):  # Otherwise, all are targets of another task.
            log.warning(ambiguity)
        return None
    if others and (title := "".join(table.headings[others[0] : others[0] + 1])):
        log.info(f"The column '{title}' of {table.path} is taken for the class.")
    return others[0] if others else None


def _check_repeats(
    path: Path, lines: Sequence[int], names: Sequence[str], classes: Sequence[str]
) -> None:
    """Refuse a file with two classes. A repeat in one class stays, as it may balance them."""
    labelled: dict[str, tuple[int, str]] = {}
    spellings = list(map(_normalised, names))
    for line, name, label in zip(lines, spellings, classes, strict=True):
        earlier, its_label = labelled.setdefault(name, (line, label)) if label else (line, label)
        if its_label != label:
            raise UserError(
                f"{path} gives {name} two classes: '{its_label}' on line {earlier} and '{label}' "
                f"on line {line}. Keep one row for it."
            )
    if repeated := [name for name, count in Counter(spellings).items() if count > 1]:
        log.warning(
            f"{path} lists these more than once, so they count several times and may be both "
            f"learned and tested: {first_few(repeated)}."
        )
