"""This module writes tables for spreadsheets and for LaTeX."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path

from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import first_few
from ssl_trainers.utils.files import atomic_path, encodable, write_text

_STARTS_A_FORMULA = ("=", "+", "-", "@", "\t", "\r")
_PREAMBLE = r"""% Needs booktabs. The small figures are the ends of 95% intervals.
{\renewcommand{\arraystretch}{1.25}%"""
_LATEX = str.maketrans(
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    | {mark: f"{{{mark}}}" for mark in "[]*"}  # they would pass for options of the row before
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " ", "\r": " "}
    | {"×": r"$\times$"}
)


def write_csv(path: Path, columns: Mapping[str, Sequence[object]]) -> None:
    """Write a table in UTF-8. Text that a spreadsheet would run as a formula gets an apostrophe."""
    rows = [columns, *zip(*columns.values(), strict=True)]
    with atomic_path(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([_inert(cell) for cell in row] for row in rows)
    texts = (cell for row in rows for cell in row if isinstance(cell, str) and not cell.isascii())
    if escaped := list(dict.fromkeys(new for text in texts if (new := encodable(text)) != text)):
        log.warning(
            f"Some names are not UTF-8, so {path} spells them with escapes: {first_few(escaped)}. "
            "Rename them if the table is to serve as a manifest."
        )


def as_entered(cell: str) -> str:
    """Drop the apostrophe that keeps a spreadsheet from running the text as a formula."""
    return cell[1:] if cell[:1] == "'" and cell[1:].startswith(_STARTS_A_FORMULA) else cell


def write_latex(path: Path, columns: Mapping[str, Sequence[object]]) -> None:
    """Write a `tabular` for booktabs. A cell may be a value with its interval's ends."""
    cells = [[_escaped(title), *map(_latex_cell, column)] for title, column in columns.items()]
    head, *rows = (" & ".join(row) + r" \\" for row in zip(*cells, strict=True))
    sides = "".join(
        "l" if any(isinstance(c, str) for c in one) else "r" for one in columns.values()
    )
    lines = [_PREAMBLE, rf"\begin{{tabular}}{{{sides}}}", r"\toprule", head, r"\midrule", *rows]
    write_text(path, "\n".join([*lines, r"\bottomrule", r"\end{tabular}}", ""]))


def _latex_cell(cell: object) -> str:
    if isinstance(cell, tuple):
        return "${:.3f}_{{{:.3f}}}^{{{:.3f}}}$".format(*cell)
    if isinstance(cell, float):
        return f"${cell:.3f}$"
    return "--" if cell is None else _escaped(str(cell))


def _escaped(text: str) -> str:
    return encodable(text).translate(_LATEX)


def _inert(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    return encodable(f"'{cell}" if cell.startswith(_STARTS_A_FORMULA) else cell)
