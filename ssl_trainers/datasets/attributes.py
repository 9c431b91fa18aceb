"""A matrix that describes the classes: a row per attribute, and a column per class."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ssl_trainers.console import log
from ssl_trainers.datasets.listing import class_name
from ssl_trainers.errors import UserError, first_few


def read_attributes(path: Path, classes: Sequence[str]) -> np.ndarray:
    """[attributes, classes], from text or CSV. A header of class names gives the columns' order,
    and rows may begin with a name.
    """
    rows, names = _read_rows(path), [name.casefold() for name in classes]
    header = next((n for n, row in enumerate(rows) if _names_classes(row, names)), None)
    order = None if header is None else _folded(rows[header][-len(classes) :])
    rows = rows if header is None else rows[header + 1 :]
    start = next((n for n, row in enumerate(rows) if _are_numbers(row[1:] or row)), len(rows))
    above, rows = rows[:start], rows[start:]
    is_named = not _are_numbers([row[0] for row in rows])
    if not rows or (is_named and len(rows[0]) < 2):
        raise UserError(f"{path} holds no numbers. Give a row of them for each attribute.")
    if faulty := [row for row in rows if len(row) != len(rows[0]) or not _are_numbers(row[1:])]:
        raise UserError(
            f"{path} has a row that is not {len(rows[0]) - is_named} finite numbers: "
            f"{first_few(faulty[0])}. Correct it."
        )
    matrix = np.array([[_number(cell) for cell in row[is_named:]] for row in rows], np.float32)
    rows_are_classes = is_named and sorted(_folded([row[0] for row in rows])) == sorted(names)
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
    if order:
        return matrix[:, [order.index(name) for name in names]]
    if above and len(above[-1]) >= len(classes) and set(_folded(above[-1])) & set(names):
        missing = [name for name in classes if name.casefold() not in _folded(above[-1])]
        raise UserError(f"The header of {path} lacks the classes {first_few(missing)}. Correct it.")
    if matrix.shape[0] == matrix.shape[1] and (matrix != matrix.T).any():
        log.warning(f"{path} is square, and is read with a column per class. A header would tell.")
    log.info(f"The columns of {path} are taken for {first_few(classes)}, in that order.")
    return matrix


def _read_rows(path: Path) -> list[list[str]]:
    try:
        lines = [line for line in path.read_text("utf-8-sig").splitlines() if line.strip(" \t,;")]
    except OSError as error:
        raise UserError(f"--attributes {path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    separator = next((mark for mark in ";\t," if lines and mark in lines[-1].strip()), " ")
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return [[cell.strip() for cell in row if cell.strip()] for row in rows]


def _names_classes(row: list[str], names: list[str]) -> bool:
    """Where classes are numbers, only a heading before them tells their row from an attribute."""
    return sorted(_folded(row[-len(names) :])) == sorted(names) and not _are_numbers(row)


def _folded(cells: list[str]) -> list[str]:
    return [class_name(cell).casefold() for cell in cells]


def _are_numbers(cells: list[str]) -> bool:
    return all(re.fullmatch(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", cell) for cell in cells)


def _number(cell: str) -> float:
    return float(cell.replace(",", "."))
