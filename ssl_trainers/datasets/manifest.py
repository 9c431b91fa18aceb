"""CSV manifests: a column of paths and, optionally, a column of classes."""

import csv
import io
import os
import posixpath
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from unicodedata import normalize

from ssl_trainers.datasets.archive import find_archive, list_members
from ssl_trainers.datasets.folder import list_files
from ssl_trainers.datasets.listing import (
    NO_CLASS,
    Listing,
    class_name,
    digest,
    is_array_name,
    is_image_name,
    is_video_name,
    refuse_mixed_splits,
)
from ssl_trainers.errors import UserError, first_few

MANIFEST_SUFFIXES = (".csv", ".tsv")
_SEPARATORS = ",;\t|"
_CLASS_HEADINGS = ("label", "class", "class name", "category", "identity", "pid", "target")

Rows = dict[int, list[str]]  # by line number
IsPath = Callable[[str], bool]


def list_manifest(path: Path, image_root: Path | None) -> Listing:
    is_path = is_array_name if _kind_of_files(path) is is_array_name else is_image_name
    return list_named(path, image_root, *manifest_rows(path, is_path))


def manifest_column(path: Path, heading: str) -> list[str]:
    """The cells under `heading`, for the same rows as `manifest_rows`."""
    records, headings = _table(path, _kind_of_files(path))
    if _heading(heading) not in headings:
        found = f"its header has {first_few(headings, 12)}" if headings else "it has no header"
        raise UserError(f"{path} has no column '{heading}': {found}. Head one so.")
    column = headings.index(_heading(heading))
    if empty := [line for line, row in records.items() if not row[column]]:
        raise UserError(f"{path} has no '{heading}' on lines {first_few(empty)}. Fill it in.")
    return [_class(row[column]) for row in records.values()]


def list_named(
    path: Path, image_root: Path | None, names: list[str], classes: list[str]
) -> Listing:
    """The files that `path` names. `image_root` may be an archive, or a folder inside one."""
    if not (image_root and (place := find_archive(image_root))):
        return list_files(image_root or path.parent, _on_disk(path, image_root, names), classes)
    members = list_members(*place)
    positions = {normalize("NFC", name): position for position, name in enumerate(members.names)}
    found = [positions.get(normalize("NFC", posixpath.normpath(name)), -1) for name in names]
    _require_all(path, image_root, names, [position >= 0 for position in found])
    stamp = digest([members.stamp, *names])
    return Listing(names, classes, lambda position: members.read(found[position]), stamp)


def read_manifest(
    path: Path, image_root: Path | None, is_path: IsPath
) -> tuple[list[str], list[str]]:
    """Its rows, whose files must all exist."""
    names, classes = manifest_rows(path, is_path)
    return _on_disk(path, image_root, names), classes


def manifest_rows(path: Path, is_path: IsPath) -> tuple[list[str], list[str]]:
    """The files that the manifest names, in its order, and their classes."""
    records, headings = _table(path, is_path)
    if "split" in headings:
        _refuse_split_column(path, {row[headings.index("split")] for row in records.values()})

    path_column = _path_column(path, records, is_path)
    class_column = _class_column(path, records, headings, path_column)
    for line, row in records.items():
        if not row[path_column]:
            raise UserError(
                f"{path}, line {line}, has no image path. Fill it in or delete the row."
            )
    names = [row[path_column].replace("\\", "/") for row in records.values()]
    classes = [
        NO_CLASS if class_column is None else _class(row[class_column]) for row in records.values()
    ]
    return names, classes


def _kind_of_files(path: Path) -> IsPath:
    for is_path in (is_image_name, is_video_name, is_array_name):
        if any(any(map(is_path, row)) for row in _read_rows(path, is_path).values()):
            return is_path
    return is_image_name


def _heading(cell: str) -> str:
    return cell.lower().replace("_", " ")


def _table(path: Path, is_path: IsPath) -> tuple[Rows, list[str]]:
    """The records, all of one width, and their headings if there are any."""
    rows = _read_rows(path, is_path)
    first = next((line for line, row in rows.items() if any(map(is_path, row))), None)
    if first is None:
        kind, example = ("image", "1.jpg") if is_path is is_image_name else ("video", "1.mp4")
        raise UserError(f"{path} names no {kind} file. Give it rows such as 'cats/{example},cat'.")
    records = {line: row for line, row in rows.items() if line >= first}
    width = max(len(row) for row in records.values())
    records = {line: row + [""] * (width - len(row)) for line, row in records.items()}
    # A title has one cell; the header is the last wider row above the records.
    headers = [row for line, row in rows.items() if line < first and sum(map(bool, row)) > 1]
    return records, [_heading(cell) for cell in headers[-1]][:width] if headers else []


def _on_disk(path: Path, image_root: Path | None, names: list[str]) -> list[str]:
    """As the files spell them: macOS stores accents decomposed, and spreadsheets do not."""
    root = image_root or path.parent

    def spelling(name: str) -> str:
        forms = name, normalize("NFC", name), normalize("NFD", name)
        return next((form for form in forms if os.path.isfile(root / form)), "")

    found = list(map(spelling, names))
    _require_all(path, root, names, list(map(bool, found)))
    return found


def _require_all(path: Path, root: Path, names: list[str], found: list[bool]) -> None:
    files = dict(zip(names, found, strict=True))
    if missing := [name for name, is_there in files.items() if not is_there]:
        raise UserError(
            f"{len(missing)} of the {len(files)} files in {path} are not under {root}: "
            f"{first_few(missing)}. Correct the paths, or set --image-root."
        )


def _class(cell: str) -> str:
    """Data frames write 7 as 7.0 once the column has an empty cell."""
    return class_name(re.sub(r"^(\d+)\.0$", r"\1", cell))


def _read_rows(path: Path, is_path: IsPath) -> Rows:
    """The rows that hold anything, split at the separator that sets the most paths apart."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        candidates = (_split(text, separator) for separator in _SEPARATORS)
        return max(candidates, key=lambda rows: _plausibility(rows, is_path))
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    except csv.Error as error:
        raise UserError(f"{path} is not valid CSV ({error}). Check its quotes.") from None


def _split(text: str, separator: str) -> Rows:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    rows = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
    return {line: row for line, row in rows if any(row)}


def _plausibility(rows: Rows, is_path: IsPath) -> tuple[int, int]:
    """Rows with a path; then rows that are split, unless so few are that it is part of a name."""
    widths = [len(row) for row in rows.values() if any(map(is_path, row))]
    several = sum(width > 1 for width in widths)
    return len(widths), several if 2 * several > len(widths) else -several


def _path_column(path: Path, records: Rows, is_path: IsPath) -> int:
    counts = Counter(
        column for row in records.values() for column, cell in enumerate(row) if is_path(cell)
    ).most_common(2)
    if len(counts) == 2 and counts[0][1] == counts[1][1]:
        columns = " and ".join(str(column + 1) for column, _ in counts)
        raise UserError(f"{path} has image paths in columns {columns}. Keep one of them.")
    return counts[0][0]


def _class_column(path: Path, records: Rows, headings: list[str], path_column: int) -> int | None:
    for known in _CLASS_HEADINGS:
        for column, heading in enumerate(headings):
            if heading in (known, f"{known}s") and column != path_column:
                return column
    filled = {column for row in records.values() for column, cell in enumerate(row) if cell}
    others = sorted(filled - {path_column})
    if len(others) > 1:
        raise UserError(
            f"{path} has {len(others)} columns beside the paths, so the class is ambiguous. "
            "Head one of them 'label'; an empty 'label' column means no classes."
        )
    return others[0] if others else None


def _refuse_split_column(path: Path, splits: set[str]) -> None:
    try:
        refuse_mixed_splits(splits, str(path))
    except UserError:
        raise UserError(
            f"The 'split' column of {path} mixes {first_few(sorted(splits))}, and pooling them "
            "would leak held-out images into training. Save one manifest per split."
        ) from None
