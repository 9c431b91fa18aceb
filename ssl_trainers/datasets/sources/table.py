"""This module parses a manifest into records under a header, whatever its separator and title."""

import csv
import difflib
import io
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path

from ssl_trainers.datasets.sources.file_names import is_example_name, is_image_name, is_video_name
from ssl_trainers.utils.errors import UserError, first_few
from ssl_trainers.utils.tables import as_entered

CLASS_HEADINGS = ("label", "class", "class name", "category", "identity", "pid", "target")
_PATH_HEADING = re.compile(r"(((image|img|video|file)[ .]?)?(path|file|name)|image|video)s?")
_KNOWN_HEADING = re.compile(rf"({'|'.join(CLASS_HEADINGS)})s?|{_PATH_HEADING.pattern}")
# Byte-order marks, also of joined files, and the padding of fixed-width exports.
_INVISIBLE = re.compile(r'\ufeff|(?<!\0)\0+(?=[,;\t|"\n]|$)')
_SEPARATORS = ",;\t|"
_SAMPLED_LINES = 1000  # from which the separator is chosen
_TITLE_LINES = 10  # among which a header is sought

Rows = dict[int, list[str]]  # by line number
IsPath = Callable[[str], bool]


@dataclass(frozen=True)
class Table:
    path: Path
    records: Rows  # all of one width
    titles: list[str]  # the header, if there is one; it may be narrower than the records
    path_column: int
    separator: str
    excerpt_lines: Sequence[int] = ()  # of a subset, whose records are numbered anew

    @property
    def lines(self) -> Sequence[int]:
        return self.excerpt_lines or list(self.records)

    @cached_property
    def headings(self) -> list[str]:
        return list(map(heading, self.titles))

    def cells(self, column: int) -> list[str]:
        return [row[column] for row in self.records.values()]

    def column_headed(self, name: str) -> int:
        if heading(name) not in self.headings:
            titles = first_few(self.headings, 12)
            found = f"its header has {titles}" if titles else "it has no header"
            raise UserError(f"{self.path} has no column '{name}': {found}. Head one so.")
        return self.headings.index(heading(name))

    def subset(self, rows: Sequence[int]) -> "Table":
        """A row may be taken several times, as that of a volume is for its slices."""
        records, lines = list(self.records.values()), self.lines
        taken = {number: records[row] for number, row in enumerate(rows)}
        return replace(self, records=taken, excerpt_lines=[lines[row] for row in rows])


def heading(cell: str) -> str:
    return " ".join(cell.lower().replace("_", " ").split())


def read_table(path: Path, *kinds: IsPath) -> Table:
    """Parse the file. Its paths are of the first of the `kinds` that any cell matches."""
    rows, separator = _read_rows(path)
    # The names of DICOM files and of their folders may have no ending, so a heading must tell.
    headed = [_under_path_heading(rows).__contains__] if is_image_name in kinds else []
    for is_path in (*kinds, *headed):
        if first := next((line for line, row in rows.items() if any(map(is_path, row))), None):
            break
    else:
        kind, example = ("video", "1.mp4") if kinds[0] is is_video_name else ("image", "1.jpg")
        raise UserError(f"{path} names no {kind} file. Give it rows such as 'cats/{example},cat'.")
    records = {line: row for line, row in rows.items() if line >= first}
    above = {line: row for line, row in rows.items() if line < first}
    column = _path_column(path, records, above, is_path)
    header, start = _header(above, records, column, first)
    # Lists that were joined repeat their header.
    records = {line: row for line, row in rows.items() if line >= start and row != header}
    width = max(map(len, records.values()))
    records = {line: row + [""] * (width - len(row)) for line, row in records.items()}
    return Table(path, records, header[:width], column, separator)


def _under_path_heading(rows: Rows) -> set[str]:
    for line, row in islice(rows.items(), _TITLE_LINES):
        if named := [n for n, cell in enumerate(row) if _PATH_HEADING.fullmatch(heading(cell))]:
            column = next((n for n in named if "path" in row[n].lower()), named[0])
            cells = {_cell(below, column) for number, below in rows.items() if number > line}
            return cells - {"", row[column]}
    return set()


def _header(above: Rows, records: Rows, column: int, first: int) -> tuple[list[str], int]:
    """Return the header and the line where records start, which is above `first` after a typo."""
    if not above:
        return [], first
    paths = {_parts(_cell(row, column)) for row in records.values()}
    folders, stems, endings = map(set, zip(*paths, strict=True))
    values = {(n, cell) for row in records.values() for n, cell in enumerate(row) if n != column}

    def has_path(row: list[str]) -> bool:
        folder, stem, ending = _parts(_cell(row, column))
        return bool(
            (folder and folder in folders)
            or ("0" in stem and (_is_word(folder) if folder else stem in stems))
            or (ending.isalpha() and difflib.get_close_matches(ending, endings, 1))
        )

    def is_record(row: list[str]) -> bool:
        filled = list(filter(None, row))
        if filled == list(map(str, range(len(filled)))):
            return False  # pandas numbers the columns that have no names
        return has_path(row) or any(cell and (n, cell) in values for n, cell in enumerate(row))

    # A title has one cell. pandas's header has an empty one above the row numbers.
    wide = {
        line: row
        for line, row in above.items()
        if sum(map(bool, row)) > 1 or (column > 0 and _cell(row, column))
    }
    headers = wide if wide or any(cell for _, cell in values) else above
    if named := [
        line for line, row in headers.items() if _has_known_heading(row) and not has_path(row)
    ]:
        return headers[named[-1]], named[-1] + 1
    start = next((line for line, row in above.items() if is_record(row)), first)
    return next((row for line, row in reversed(wide.items()) if line < start), []), start


def _cell(row: list[str], column: int) -> str:
    return row[column] if column < len(row) else ""


def _is_word(text: str) -> bool:
    """Tell a folder's name from a title, which may have slashes too, in a date."""
    return " " not in text and any(map(str.isalpha, text))


def _has_known_heading(row: list[str]) -> bool:
    return any(_KNOWN_HEADING.fullmatch(heading(cell)) for cell in row)


def _parts(name: str) -> tuple[str, str, str]:
    """Return the folder, the file's stem with each number as 0, and its extension."""
    folder, file = posixpath.split(name.replace("\\", "/").lower())
    stem, ending = posixpath.splitext(file)
    return folder, re.sub(r"\d+", "0", stem), ending[1:]


def _path_column(path: Path, records: Rows, above: Rows, is_path: IsPath) -> int:
    counts = Counter(
        column for row in records.values() for column, cell in enumerate(row) if is_path(cell)
    ).most_common(2)
    if len(counts) == 2 and counts[0][1] == counts[1][1]:  # The other column may name masks.
        titles = {n: [heading(_cell(row, n)) for row in above.values()] for n, _ in counts}
        if len(named := [n for n in titles if any(map(_PATH_HEADING.fullmatch, titles[n]))]) == 1:
            return named[0]
        columns = " and ".join(str(column + 1) for column, _ in counts)
        raise UserError(f"{path} has image paths in columns {columns}. Head the images' 'path'.")
    return counts[0][0]


def _read_rows(path: Path) -> tuple[Rows, str]:
    """Return the rows that hold anything, by line number, and their separator."""
    try:
        lines = io.StringIO(_INVISIBLE.sub("", path.read_text(encoding="utf-8"))).readlines()
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    except OSError as error:
        raise UserError(f"{path} cannot be read ({error.strerror}). Allow reading it.") from None
    separators = "\t" * (path.suffix.lower() == ".tsv") + _SEPARATORS  # the first wins a tie
    separator = max(separators, key=lambda one: _plausibility(lines, one))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, start = {}, 1
    try:
        for row in reader:
            for cells in _each_line(lines[start : reader.line_num], separator):
                is_note = len(row) > len(cells) == 1 and " " in cells[0]  # may mention a file
                if any(map(is_example_name, cells)) and not is_note:
                    raise unclosed_quote(path, start)
            rows[start], start = [as_entered(cell.strip()) for cell in row], reader.line_num + 1
    except csv.Error:  # a cell is longer than 131,072 characters
        raise unclosed_quote(path, start) from None
    return {line: row for line, row in rows.items() if any(row)}, separator


def unclosed_quote(path: Path, line: int) -> UserError:
    return UserError(
        f"{path}, line {line}, opens a quote that takes in the rows after it. Close or remove it."
    )


def _each_line(lines: list[str], separator: str) -> Iterator[list[str]]:
    """Yield the cells of each line by itself, so that a stray quote spoils one line only."""
    for line in lines:
        with suppress(csv.Error):
            (row,) = csv.reader([line], delimiter=separator, skipinitialspace=True)
            yield [cell.strip().strip('"') for cell in row]


def _plausibility(lines: list[str], separator: str) -> tuple[int, ...]:
    """Rank a separator by the paths that it sets apart, and then by how cleanly it does so."""
    sample = list(islice(_each_line(lines, separator), _SAMPLED_LINES))
    rows = [row for row in sample if any(map(is_example_name, row))]
    several = sum(len(row) > 1 for row in rows)
    cells = [cell for row in rows for cell in row]
    return (
        len(rows),
        several if 2 * several > len(rows) else -several,  # if few split, it is part of a name
        any(len(row) > 1 and _has_known_heading(row) for row in sample[:_TITLE_LINES]),
        -sum("\t" in cell for cell in cells),
        -sum(not set(cell).isdisjoint(_SEPARATORS) for cell in filter(is_example_name, cells)),
    )
