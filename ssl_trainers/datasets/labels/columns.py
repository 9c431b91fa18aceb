"""Targets are read from the columns of a manifest, or from arrays that stand in for them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.datasets.loading.images import is_npz
from ssl_trainers.datasets.sources.arrays import read_arrays
from ssl_trainers.datasets.sources.class_names import NUMBER, class_name, plain_label
from ssl_trainers.datasets.sources.columns import SWITCHES, filled_columns, is_unknown
from ssl_trainers.datasets.sources.table import Table, heading
from ssl_trainers.utils.errors import UserError

_MAY_BE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_BETWEEN_NAMES = re.compile(r"[;,|]")
_LIST_MARKS = "[]'\" "  # pandas writes a list as Python prints it


@dataclass(frozen=True)
class Column:
    """A column has a cell for each stored row of a set. An unknown value is NaN, or None."""

    source: object
    title: str
    cells: Sequence[str]
    lines: Sequence[int] = ()  # in the manifest; an array has none
    separator: str = ","
    surplus: Sequence[Sequence[str]] = ()  # for the last column, the cells beyond the header

    def numbers(self) -> np.ndarray:
        self._refuse_surplus()
        known = {row: c.replace("\N{MINUS SIGN}", "-") for row, c in self._known().items()}
        for row, cell in known.items():
            if not NUMBER.fullmatch(cell):
                raise self.error(row, "is no number. Correct or empty it, or choose by --target.")
        if commas := [row for row, cell in known.items() if "," in cell]:
            if any("." in cell for cell in known.values()):
                raise self.error(commas[0], "has a comma, and others have a point. Use one mark.")
            if self.separator != ";" and all(_MAY_BE_THOUSANDS.fullmatch(known[n]) for n in commas):
                raise self.error(commas[0], "may count thousands. Use a decimal point, or no mark.")
        values = np.full(len(self.cells), np.nan)
        values[list(known)] = [float(c.replace(",", ".").rstrip(" %")) for c in known.values()]
        for row in np.flatnonzero(np.abs(values) > np.finfo(np.float32).max).tolist():
            raise self.error(row, "is too large. Give it in other units.")
        return values

    def switches(self) -> np.ndarray:
        self._refuse_surplus()
        values = np.full(len(self.cells), np.nan)
        for row, cell in self._known().items():
            if (value := SWITCHES.get(plain_label(cell).lower())) is None:
                raise self.error(
                    row, "is neither 0 nor 1. Correct or empty it, or choose by --target."
                )
            values[row] = value
        return values

    def lists(self, keeps_spaces: bool = False) -> list[list[str] | None]:
        """Split each cell into names. Spaces divide them only if no cell has another mark."""
        surplus = self.surplus or [()] * len(self.cells)
        cells = [";".join([c, *filter(None, s)]) for c, s in zip(self.cells, surplus, strict=True)]
        is_marked = keeps_spaces or any(map(_BETWEEN_NAMES.search, cells))

        def names(cell: str) -> list[str]:
            parts = _BETWEEN_NAMES.split(cell) if is_marked else cell.split()
            stripped = (class_name(part.strip(_LIST_MARKS)) for part in parts)
            return [name for name in stripped if name.lower() not in ("", "none")]

        return [None if is_unknown(cell) else names(cell) for cell in cells]

    def error(self, row: int, problem: str) -> UserError:
        place = f"line {self.lines[row]}" if self.lines else f"row {row}"
        return UserError(
            f"{self.source}, {place}: '{self.cells[row]}' under '{self.title}' {problem}"
        )

    def _known(self) -> dict[int, str]:
        return {row: cell for row, cell in enumerate(self.cells) if not is_unknown(cell)}

    def _refuse_surplus(self) -> None:
        for row in (row for row, cells in enumerate(self.surplus) if any(cells)):
            raise self.error(row, "is followed by a cell that has no heading. Remove or head it.")


def table_columns(
    table: Table, named: Sequence[str] = (), without: str | None = None
) -> list[Column]:
    """Return the `named` columns, or else all that may hold targets but the one `without`."""
    width, lines = len(table.titles), table.lines
    numbers = list(dict.fromkeys(map(table.column_headed, named)))
    if not named:
        left_out = [
            n for n, title in enumerate(table.headings) if without and title == heading(without)
        ]
        numbers = [
            n for n in filled_columns(table) if n not in left_out and (n < width or not width)
        ]
    surplus = [row[width:] for row in table.records.values()]
    return [
        Column(
            table.path,
            (table.titles[n] if width else "") or f"column {n + 1}",
            table.cells(n),
            lines,
            table.separator,
            surplus if n == width - 1 else (),
        )
        for n in numbers
    ]


def columns_of(images: ImageSet, named: Sequence[str], without: str | None = None) -> list[Column]:
    """Return a manifest's columns, or the `named` arrays of an .npz file or a Python data set."""
    if images.listing and images.listing.table:
        return table_columns(images.listing.table, named, without)
    if not (named and (is_npz(images.source) or set(named) <= images.annotations.keys())):
        raise UserError(
            f"{images.source} has no columns of targets. Give a manifest with the header "
            f"path,{','.join(named) or 'NAME'}, or name an array or a data set's key as --target."
        )
    return [column for name in named for column in _array_columns(images, name)]


def _array_columns(images: ImageSet, name: str) -> list[Column]:
    stored = read_arrays(Path(images.source), name) if is_npz(images.source) else images.annotations
    values = np.asarray(stored[name])
    if values.shape[:1] != (len(images.names),) or values.ndim > 2:
        raise UserError(f"'{name}' of {images.source} needs a value or a row for each image.")
    cells = values.reshape(len(values), -1).astype(str).T.tolist()
    titles = [f"{name}_{n}" for n in range(len(cells))] if len(cells) > 1 else [name]
    return [Column(images.source, *pair) for pair in zip(titles, cells, strict=True)]
