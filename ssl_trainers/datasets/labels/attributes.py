"""An attribute matrix describes the classes, with a row per attribute and a column per class."""

import csv
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import UserError, first_few

Row = list[str]


def read_attributes(path: Path, classes: Sequence[str]) -> np.ndarray:
    """Read the matrix [attributes, classes] from text or CSV.

    A header of class names says which column is which, and rows may begin with a name.
    """
    rows, names = _read_rows(path), _folded(classes)
    headers = (n for n, row in enumerate(rows) if _is_header(_folded(row), names))
    if (header := next(headers, None)) is not None:
        headings, rows = _folded(rows[header]), rows[header + 1 :]
        if rows and len(rows[0]) == len(headings) + 1:  # the rows' names have no heading
            headings.insert(0, "")
        return _matrix(path, rows, [headings.index(name) for name in names], len(headings))

    start = next((n for n, row in enumerate(rows) if _holds_values(row, len(rows[-1]))), len(rows))
    above, rows = rows[:start], rows[start:]
    width = len(rows[0]) if rows else 0
    filled = [n for n in range(width) if any(row[n : n + 1] != [""] for row in rows)]
    firsts = [row[filled[0]] for row in rows if len(row) == width]
    is_named = not any(map(_is_number, firsts))
    matrix = _matrix(path, rows, filled[is_named:], width)
    rows_are_classes = is_named and sorted(_folded(firsts)) == sorted(names)
    if rows_are_classes or len(matrix) == len(classes) != matrix.shape[1]:
        raise UserError(
            f"{path} has a row for each of the {len(classes)} classes, so it is transposed. Save "
            "it with a column for each class."
        )
    if matrix.shape[1] != len(classes):
        raise UserError(
            f"{path} has {matrix.shape[1]} columns, and the data has {len(classes)} classes: "
            f"{first_few(classes)}. Give a column for each."
        )
    headings = _folded(above[-1]) if above else []
    if len(headings) >= len(classes) and set(headings) & set(names):
        missing = [own for own, name in zip(classes, names, strict=True) if name not in headings]
        raise UserError(f"The header of {path} lacks the classes {first_few(missing)}. Correct it.")
    if matrix.shape[0] == matrix.shape[1] and (matrix != matrix.T).any():
        log.warning(f"{path} is square, and is read with a column per class. A header would tell.")
    log.info(f"The columns of {path} are taken for {first_few(classes)}, in that order.")
    return matrix


def _read_rows(path: Path) -> list[Row]:
    try:
        text = unicodedata.normalize("NFKC", path.read_text("utf-8-sig")).replace("−", "-")
    except OSError as error:
        raise UserError(f"--attributes {path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    lines = [line.rstrip(" \t,;") for line in text.splitlines() if line.strip(" \t,;")]
    separator = next((mark for mark in ";\t|," if lines and mark in lines[-1]), " ")
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    table = [[cell.strip() for cell in row] for row in rows]
    return [row for row in table if not _is_footer(row)]


def _is_footer(row: Row) -> bool:
    """Tell whether the row holds a spreadsheet's column sums, which are no attribute."""
    return next(filter(None, _folded(row)), "").rstrip(":") in ("total", "totals", "sum")


def _is_header(row: Row, names: Row) -> bool:
    """Tell whether the row names the classes. If they are numbers, only its first cell can tell."""
    is_plain = not all(map(_is_number, names)) or row[0] in ("", "attribute", "name", "class")
    return is_plain and set(names) <= set(row)


def _holds_values(row: Row, width: int) -> bool:
    """Tell values from a title, though a title may hold a number and a row of values a typo."""
    numbers, cells = sum(map(_is_number, row)), sum(map(bool, row))
    return 2 * numbers > cells or (numbers > 0 and len(row) == width)


def _matrix(path: Path, rows: list[Row], columns: list[int], width: int) -> np.ndarray:
    if not (rows and columns):
        raise UserError(f"{path} holds no numbers. Give a row of them for each attribute.")
    for row in rows:
        if not max(columns) < len(row) <= width or not all(_is_number(row[n]) for n in columns):
            raise UserError(
                f"{path} has a row that is not {len(columns)} finite numbers: {first_few(row)}. "
                "Correct it."
            )
    return np.array([[row[n].replace(",", ".") for n in columns] for row in rows], np.float32)


def _folded(cells: Sequence[str]) -> Row:
    return [unicodedata.normalize("NFKC", cell).casefold() for cell in cells]


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", cell))
