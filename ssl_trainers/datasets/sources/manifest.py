"""A CSV manifest has a column of paths and, optionally, a column of classes."""

import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from unicodedata import normalize

from ssl_trainers.datasets.decode.options import AUTOMATIC, ReadOptions
from ssl_trainers.datasets.sources.archive import (
    ARCHIVE_SUFFIXES,
    find_archive,
    images_by_folder,
    list_members,
)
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
from ssl_trainers.datasets.sources.containers.examples import examples_in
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
_THROUGH_ARCHIVE = re.compile(f"({'|'.join(map(re.escape, ARCHIVE_SUFFIXES))})/", re.IGNORECASE)


def list_manifest(
    path: Path, image_root: Path | None, with_classes: bool = True, reading: ReadOptions = AUTOMATIC
) -> Listing:
    """A row names an image, a slice or a Parquet row, or else all in a volume or a folder."""
    table = read_table(path, is_image_name, is_array_name)
    cells, classes = manifest_rows(table, with_classes)
    rows, names = _with_folders_opened(cells, _start_of_names(path, image_root))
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
    """List the files that `path` names. A name, or `image_root`, may lead into an archive."""
    root, archive_around = _start_of_names(path, image_root), cache(find_archive)
    if not (find_archive(root) or any(map(_THROUGH_ARCHIVE.search, names))):
        return list_on_disk(path, image_root, names, classes)
    wanted: dict[Path | None, dict[int, str]] = defaultdict(dict)  # None stands for the disk
    for row, name in enumerate(names):
        archive, inner = archive_around((root / name).parent) or (None, "")
        wanted[archive][row] = posixpath.join(inner, posixpath.basename(name)) if archive else name
    found: dict[int, tuple[Listing, int]] = {}
    stamps = []
    for archive, own in wanted.items():
        files = _listed_in(archive, root, own.values())
        positions = {_normalised(name): position for position, name in enumerate(files.names)}
        rows = {row: positions.get(_normalised(name)) for row, name in own.items()}
        found |= {row: (files, position) for row, position in rows.items() if position is not None}
        stamps.append(files.stamp)
    _require_all(path, root, names, [row in found for row in range(len(names))])
    return Listing(
        names,
        classes,
        lambda row: found[row][0].read(found[row][1]),
        digest([*stamps, *names]),
        locate=lambda row: found[row][0].place(found[row][1]),
    )


def _listed_in(archive: Path | None, root: Path, names: Iterable[str]) -> Listing:
    """List those of the `names` that are in the archive or, without one, under `root`."""
    if archive:
        wanted = set(map(_normalised, names))
        return list_members(archive, "", lambda name: _normalised(name) in wanted)
    found = list(filter(None, (_spelling(root, name) for name in names)))
    return list_files(root, found, [NO_CLASS] * len(found))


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
    root = _start_of_names(path, image_root)
    found = [_spelling(root, name) for name in names]
    _require_all(path, root, names, list(map(bool, found)))
    return list_files(root, found, classes)


def _start_of_names(path: Path, image_root: Path | None) -> Path:
    """The names of a volume's slices, or of a Parquet file's rows, start beside that file."""
    root = image_root or path.parent
    return root.parent if root.is_file() and not find_archive(root) else root


def _spelling(root: Path, name: str) -> str:
    """Return the name as the disk has it, or "". macOS decomposes accents; spreadsheets do not."""
    forms = name, normalize("NFC", name), normalize("NFD", name)
    return next((form for form in forms if os.path.isfile(root / form)), "")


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
