"""A CSV manifest has a column of paths and, optionally, a column of classes."""

import os
import posixpath
import re
from collections import Counter
from pathlib import Path
from unicodedata import normalize

from ssl_trainers.datasets.sources.archive import find_archive, list_members
from ssl_trainers.datasets.sources.class_names import (
    classes_of,
    first_fraction,
    plain_label,
    refuse_mixed_splits,
)
from ssl_trainers.datasets.sources.folder import list_files
from ssl_trainers.datasets.sources.listing import (
    NO_CLASS,
    Listing,
    is_array_name,
    is_image_name,
    is_video_name,
)
from ssl_trainers.datasets.sources.table import (
    CLASS_HEADINGS,
    IsPath,
    Table,
    heading,
    read_table,
    unclosed_quote,
)
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import UserError, first_few
from ssl_trainers.utils.keys import digest

MANIFEST_SUFFIXES = (".csv", ".tsv")
_MAY_BE_QUANTITIES = ("label", "target")
_INDEX_HEADING = re.compile(r"|unnamed: \d+(\.\d+)?|index|level 0|row|#|\.\.\.1")  # of pandas and R


def list_manifest(path: Path, image_root: Path | None) -> Listing:
    return list_named(path, image_root, *manifest_rows(path, is_image_name, is_array_name))


def manifest_column(path: Path, name: str) -> list[str]:
    """Return the cells under the heading `name`, for the same rows as `manifest_rows`."""
    records, headings, _ = read_table(path, is_image_name, is_video_name, is_array_name)
    if heading(name) not in headings:
        found = f"its header has {first_few(headings, 12)}" if headings else "it has no header"
        raise UserError(f"{path} has no column '{name}': {found}. Head one so.")
    column = headings.index(heading(name))
    if empty := [line for line, row in records.items() if not row[column]]:
        raise UserError(f"{path} has no '{name}' on lines {first_few(empty)}. Fill it in.")
    return [plain_label(row[column]) for row in records.values()]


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
    return Listing(names, classes, lambda position: members.read(found[position]), stamp)


def list_on_disk(
    path: Path, image_root: Path | None, names: list[str], classes: list[str]
) -> Listing:
    """List plain files as the disk spells them. macOS decomposes accents; spreadsheets do not."""
    root = image_root or path.parent

    def spelling(name: str) -> str:
        forms = name, normalize("NFC", name), normalize("NFD", name)
        return next((form for form in forms if os.path.isfile(root / form)), "")

    found = list(map(spelling, names))
    _require_all(path, root, names, list(map(bool, found)))
    return list_files(root, found, classes)


def manifest_rows(path: Path, *kinds: IsPath) -> tuple[list[str], list[str]]:
    """Return the files that the manifest names, in its order, and their classes."""
    records, headings, path_column = table = read_table(path, *kinds)
    if "split" in headings:
        _refuse_split_column(path, {row[headings.index("split")] for row in records.values()})
    for line, row in records.items():
        if not row[path_column]:
            raise UserError(
                f"{path}, line {line}, has no image path. Fill it in or delete the row."
            )
    names = [row[path_column].replace("\\", "/") for row in records.values()]
    classes = _classes(path, table)
    _check_repeats(path, list(records), names, classes)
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


def _classes(path: Path, table: Table) -> list[str]:
    records, headings, _ = table
    if (column := _class_column(path, table)) is None:
        return [NO_CLASS] * len(records)
    for line, row in records.items():
        if re.search(r"\n.*[,;\t|]", row[column]):
            raise unclosed_quote(path, line)
        if column == len(headings) - 1 and any(row[column + 1 :]):
            raise UserError(
                f"{path}, line {line}, has more cells than the header. Put a class that holds "
                "the separator in quotes, or give the further column a heading."
            )
    classes = classes_of([plain_label(row[column]) for row in records.values()], path)
    title = "".join(headings[column : column + 1])
    is_declared = _class_heading(title) not in (None, *_MAY_BE_QUANTITIES)
    if not is_declared and (fraction := first_fraction(classes)):
        log.warning(
            f"{path} counts as unlabelled: its labels are quantities, such as {fraction} on line "
            f"{list(records)[classes.index(fraction)]}. If each value is a class, head the column "
            "'class'."
        )
        return [NO_CLASS] * len(records)
    return classes


def _class_heading(title: str) -> str | None:
    return next((known for known in CLASS_HEADINGS if title in (known, f"{known}s")), None)


def _class_column(path: Path, table: Table) -> int | None:
    records, headings, path_column = table
    for known in CLASS_HEADINGS:
        for column, title in enumerate(headings):
            if _class_heading(title) == known and column != path_column:
                return column
    filled = {column for row in records.values() for column, cell in enumerate(row) if cell}
    filled -= {path_column, *(n for n, title in enumerate(headings) if title == "split")}
    others = [n for n in sorted(filled) if not _is_index_column(path, table, n)]
    if len(others) > 1:
        raise UserError(
            f"{path} has {len(others)} columns beside the paths, so the class is ambiguous. "
            "Head one of them 'label'; an empty 'label' column means no classes."
        )
    if others and (title := "".join(headings[others[0] : others[0] + 1])):
        log.info(f"The column '{title}' of {path} is taken for the class.")
    return others[0] if others else None


def _is_index_column(path: Path, table: Table, column: int) -> bool:
    """Tell whether the column is a data frame's index, which may be shuffled or filtered."""
    cells = [row[column] for row in table.records.values()]
    if column > table.path_column or not all(map(str.isdecimal, cells)):
        return False
    title = table.headings[column] if column < len(table.headings) else None
    if title is not None and _INDEX_HEADING.fullmatch(title):
        return True
    # Without a header, numbers from one may be the identities of a gallery.
    first = 0 if title is None else int(cells[0])
    if len(cells) < 3 or cells != [str(first + row) for row in range(len(cells))]:
        return False
    log.warning(
        f"Column {column + 1} of {path} is taken for row numbers. If it holds classes, head it "
        "'label'."
    )
    return True


def _check_repeats(path: Path, lines: list[int], names: list[str], classes: list[str]) -> None:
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


def _refuse_split_column(path: Path, splits: set[str]) -> None:
    try:
        refuse_mixed_splits(splits, str(path))
    except UserError:
        raise UserError(
            f"The 'split' column of {path} mixes {first_few(sorted(splits))}, and pooling them "
            "would leak held-out images into training. Save one manifest per split."
        ) from None
