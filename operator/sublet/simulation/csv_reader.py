"""Reads a table from CSV, in the forms in which spreadsheets save it."""

import csv
import io
import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

from sublet.text import printable

MAX_LINES = 1_000_000
MAX_LINE_LENGTH = 100_000
_DELIMITERS = ",;\t|"
_HEADER_WITHIN_ROWS = 50
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_SPACES_BETWEEN_THOUSANDS = re.compile(r"(?<=[0-9])[\s'\u2019](?=[0-9]{3}(?![0-9]))")
_EITHER_WAY = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")


class BadTrace(Exception):
    pass


@dataclass(frozen=True, slots=True)
class Row:
    number: int
    """The row's number as a spreadsheet shows it."""
    cells: Mapping[str, str]

    def complaint(self, column: str, problem: str) -> BadTrace:
        value = f"{printable(self.cells[column], 40)!r}" if self.cells[column] else "the cell is empty, but"
        return BadTrace(f"row {self.number}, column {column}: {value} {problem}")


@dataclass(frozen=True)
class Sheet:
    rows: list[Row]
    delimiter: str
    ignored: list[str]
    """The headings of the columns that are neither required nor optional."""


def read_sheet(data: bytes, required: Collection[str], optional: Collection[str]) -> Sheet:
    """Parses CSV. Titles above the header, empty rows, comments and repeats of the header are left out."""
    text, delimiters = _decode(data), _DELIMITERS
    if max(text.count("\n"), text.count("\r")) > MAX_LINES:
        raise BadTrace(f"it has more than {MAX_LINES:,} lines; replay a shorter period")
    for number, line in enumerate(io.StringIO(text, newline=""), 1):
        if len(line) > MAX_LINE_LENGTH:
            raise BadTrace(f"line {number} has more than {MAX_LINE_LENGTH:,} characters; is it a CSV file?")
    if declared := re.match(r'"?sep=(.)"?[,;\t]*(\r\n?|\n)', text, re.IGNORECASE):
        text, delimiters = text[declared.end() :], declared[1]
    delimiter, above, header = _find_header(text, delimiters, required)
    names = [_name(cell) for cell in header]
    wanted = {name: names.index(name) for name in (*required, *optional) if name in names}
    for name in wanted:
        if names.count(name) > 1:
            raise BadTrace(f"row {above}: there are two columns named {name}")
    rows = []
    for number, cells in _records(text, delimiter, strict=True):
        filled = [cell for cell in cells if cell]
        if number <= above or not filled or cells == header or (len(filled) == 1 and filled[0].startswith("#")):
            continue
        if any(cells[len(header) :]):
            hint = "; put a value that has a comma in quotes" if delimiter == "," else ""
            raise BadTrace(f"row {number} has {len(cells)} cells, and the header has {len(header)}{hint}")
        rows.append(Row(number, {name: cells[at] if at < len(cells) else "" for name, at in wanted.items()}))
    return Sheet(rows, delimiter, [cell for cell in header if cell and _name(cell) not in wanted])


def _decode(data: bytes) -> str:
    if data.startswith(_WORKBOOKS):
        raise BadTrace("it is a workbook or an archive; save the sheet as CSV")
    encoding = json.detect_encoding(data)  # It tells UTF-8, UTF-16 and UTF-32 apart, and is not particular to JSON.
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        if encoding != "utf-8":
            raise BadTrace(f"byte {error.start + 1} is not {error.encoding}; save it again as CSV UTF-8") from None
        # Excel saves this code page in Western locales. If the file is in another, only team names look wrong.
        text = data.decode("cp1252", errors="backslashreplace")
    return text.replace("\ufeff", "").rstrip("\0\x1a")


def _records(text: str, delimiter: str, *, strict: bool) -> Iterator[tuple[int, list[str]]]:
    number = 0
    lines = io.StringIO(re.sub(r'" +(?=[,;\t|\r\n]|\Z)', '"', text), newline="")
    try:
        for number, cells in enumerate(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict), 1):
            yield number, [cell.strip().strip("\u200b") for cell in cells]
    except csv.Error as error:
        if strict:
            raise BadTrace(f"row {number + 1} is not CSV, as when a quote is not closed: {error}") from None
    except ValueError:
        raise BadTrace(f"{delimiter!r} cannot separate cells") from None


def _find_header(text: str, delimiters: str, required: Collection[str]) -> tuple[str, int, list[str]]:
    missing, nearest = list(required), 0
    for delimiter in delimiters:
        for number, cells in _records(text[:100_000], delimiter, strict=False):
            names = set(map(_name, cells))
            lacking = [name for name in required if name not in names]
            if not lacking:
                return delimiter, number, cells
            if len(lacking) < len(missing):
                missing, nearest = lacking, number
            if number == _HEADER_WITHIN_ROWS:
                break
    if nearest:
        raise BadTrace(f"row {nearest}: the header has no column {' and no column '.join(missing)}")
    raise BadTrace(f"it has no header that names the columns {', '.join(required)}")


def _name(heading: str) -> str:
    """Normalizes a heading, so that "Submit minute", "submitMinute" and "submit_minute" are equal."""
    return "_".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).lower()))


class Numbers:
    """Reads a sheet's numbers. It infers the decimal mark from the unambiguous numbers, to tell what 1,234 means."""

    def __init__(self, sheet: Sheet, columns: Iterable[str], mark: str | None = None) -> None:
        cells = (_bare(row.cells.get(column, "")) for column in columns for row in sheet.rows)
        marks = {found for cell in cells if (found := _decimal_mark(cell))}
        self._given = mark
        self._mark = mark or (marks.pop() if len(marks) == 1 else None)
        self._plain = sheet.delimiter == "," and not marks

    def read(self, row: Row, column: str) -> float:
        text = _bare(row.cells[column])
        mark = self._given or _decimal_mark(text) or self._mark
        if mark is None and _EITHER_WAY.fullmatch(text) and not (self._plain and "." in text):
            raise row.complaint(column, "could be a fraction or thousands; say which with --decimal point or comma")
        point, group = (",", ".") if mark == "," else (".", ",")
        whole = rf"[0-9]+|[1-9][0-9]{{0,2}}([{group}][0-9]{{2,3}})*[{group}][0-9]{{3}}"
        if not re.fullmatch(rf"[+-]?(({whole})([{point}][0-9]*)?|[{point}][0-9]+)([eE][+-]?[0-9]+)?", text):
            raise row.complaint(column, "must be a number")
        return float(text.replace(group, "").replace(point, "."))


def _bare(cell: str) -> str:
    """Removes the quoting that makes a spreadsheet treat a cell as text, as in ="12" and '12."""
    cell = cell[2:-1] if cell.startswith('="') and cell.endswith('"') else cell.removeprefix("'")
    return _SPACES_BETWEEN_THOUSANDS.sub("", cell).replace("\u2212", "-")


def _decimal_mark(text: str) -> str | None:
    """The decimal mark that a number implies, if it is unambiguous."""
    marks = re.findall("[.,]", text)
    if not marks or _EITHER_WAY.fullmatch(text) or not re.fullmatch("[-+0-9.,eE]+", text):
        return None
    last: str = marks[-1]
    return last if marks.count(last) == 1 else ",."[last == ","]
