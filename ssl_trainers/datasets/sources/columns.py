"""These rules tell what a manifest's other columns hold, from their headings and their cells."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

from ssl_trainers.datasets.sources.class_names import (
    MISSING,
    NUMBER,
    classes_of,
    first_fraction,
    plain_label,
    refuse_mixed_splits,
)
from ssl_trainers.datasets.sources.file_names import is_image_name
from ssl_trainers.datasets.sources.listing import NO_CLASS
from ssl_trainers.datasets.sources.table import CLASS_HEADINGS, Table
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import UserError, first_few

SWITCHES = {"0": 0, "1": 1, "false": 0, "true": 1, "no": 0, "yes": 1}
_USUAL_SHARE = 0.75
_LIKE_A_NUMBER = re.compile(r"[-+(\N{MINUS SIGN}]?[.,]?\d[\d\s.,']*([eE][-+]?\d+)?[-)%]?")
_MAY_BE_QUANTITIES = ("label", "target")
_INDEX_HEADING = re.compile(r"|unnamed: \d+(\.\d+)?|index|level 0|row|#|\.\.\.1")  # of pandas and R


def label_column(table: Table) -> int | None:
    """Return the column whose heading says that it holds the labels."""
    for known in CLASS_HEADINGS:
        for column, title in enumerate(table.headings):
            if _class_heading(title) == known and column != table.path_column:
                return column
    return None


def declares_classes(title: str) -> bool:
    return _class_heading(title) not in (None, *_MAY_BE_QUANTITIES)


def classes_in(table: Table, column: int) -> list[str]:
    """Return each record's class. Labels that are quantities give none."""
    classes = classes_of(list(map(plain_label, table.cells(column))), table.path)
    title = "".join(table.headings[column : column + 1])
    if not declares_classes(title) and (fraction := first_fraction(classes)):
        log.warning(
            f"{table.path} has no classes: its labels are quantities, such as {fraction} on line "
            f"{table.lines[classes.index(fraction)]}. If each value is a class, head the column "
            "'class'."
        )
        return [NO_CLASS] * len(classes)
    return classes


def refuse_split_column(table: Table) -> None:
    splits = set(table.cells(table.column_headed("split"))) if "split" in table.headings else set()
    try:
        refuse_mixed_splits(splits, str(table.path))
    except UserError:
        raise UserError(
            f"The 'split' column of {table.path} mixes {first_few(sorted(splits))}, and pooling "
            "them would leak held-out images into training. Save one manifest per split."
        ) from None


def filled_columns(table: Table) -> list[int]:
    """Return the columns that hold anything but paths, splits and row numbers."""
    filled = {column for row in table.records.values() for column, cell in enumerate(row) if cell}
    filled -= {table.path_column, *(n for n, name in enumerate(table.headings) if name == "split")}
    return [column for column in sorted(filled) if not _is_index_column(table, column)]


def merely_counts(table: Table, column: int) -> bool:
    """Tell whether the cells count the rows, though no heading says so."""
    cells = table.cells(column)
    if len(cells) < 3 or not cells[0].isdecimal() or _has_index_heading(table, column):
        return False
    # Without a header, numbers from one may be the identities of a gallery.
    first = int(cells[0]) if column < len(table.headings) else 0
    return cells == [str(first + row) for row in range(len(cells))]


def is_unknown(cell: str) -> bool:
    return not cell or bool(MISSING.fullmatch(cell))


def holds_files(cells: Sequence[str]) -> bool:
    return _mostly(cells, is_image_name)


def holds_switches(cells: Sequence[str], share: float = _USUAL_SHARE) -> bool:
    return _mostly(cells, lambda cell: plain_label(cell).lower() in SWITCHES, share)


def holds_numbers(cells: Sequence[str], share: float = _USUAL_SHARE) -> bool:
    """Numbers in a form that cannot be read count too, so that their column is not passed over."""
    return _mostly(cells, lambda cell: bool(_LIKE_A_NUMBER.fullmatch(cell)), share)


def holds_fractions(cells: Sequence[str]) -> bool:
    texts = (plain_label(cell.lstrip("\N{MINUS SIGN}")) for cell in set(cells))
    numbers = filter(NUMBER.fullmatch, texts)
    return holds_numbers(cells) and not all(n.strip("+- %").isdecimal() for n in numbers)


def surplus_cells(table: Table, line: int) -> UserError:
    return UserError(
        f"{table.path}, line {line}, has more cells than the header. Put a label that holds "
        "the separator in quotes, or give the further column a heading."
    )


def _mostly(
    cells: Sequence[str], is_of_the_kind: Callable[[str], bool], share: float = _USUAL_SHARE
) -> bool:
    """A few mistyped cells do not change a column's kind, so that their lines can be named."""
    counts = {cell: count for cell, count in Counter(cells).items() if not is_unknown(cell)}
    alike = sum(count for cell, count in counts.items() if is_of_the_kind(cell))
    return alike > share * sum(counts.values())


def _class_heading(title: str) -> str | None:
    return next((known for known in CLASS_HEADINGS if title in (known, f"{known}s")), None)


def _is_index_column(table: Table, column: int) -> bool:
    """Tell whether the column is a data frame's index, which may be shuffled or filtered."""
    if column > table.path_column or not all(map(str.isdecimal, table.cells(column))):
        return False
    return _has_index_heading(table, column) or merely_counts(table, column)


def _has_index_heading(table: Table, column: int) -> bool:
    return any(map(_INDEX_HEADING.fullmatch, table.headings[column : column + 1]))
