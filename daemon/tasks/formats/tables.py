"""Examples from CSV, TSV and xlsx."""

import csv
import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from habitd.daemon.tasks.formats.columns import Columns, Found
from habitd.store.errors import HabitError, TooLarge

DELIMITERS = ",;\t|"
ABOVE = 30  # lines that may stand above the header
MOST_UNPACKED = 2_000_000_000

Line = tuple[int, list[str] | str]
"""A line's number, and its cells or its error."""

_FAILED = re.compile(r"#(N/A|(VALUE|REF|DIV/0|NUM|NULL|SPILL)!|NAME\?)")
_GUARDED = re.compile(r"^'(?='*[=+\-@\t\r])")


def guarded(text: str) -> str:
    """Quotes text that a spreadsheet would run as a formula. Reading removes the quote."""
    return f"'{text}" if re.match(r"'*[=+\-@\t\r]", text) else text


def from_text(text: str, columns: Columns) -> Iterator[Found]:
    csv.field_size_limit(2**31 - 1)
    # Above the header, a title may hold stray quotes: so each line is tried by itself.
    lines = io.StringIO(text, newline="")
    top = [*islice(lines, ABOVE)]
    headers = [
        (number, mark, next(csv.reader([line], delimiter=mark, skipinitialspace=True), []))
        for number, line in enumerate(top, 1)
        for mark in DELIMITERS
    ]
    for number, mark, header in headers:
        if not columns.lacking(header):
            lines.seek(0)
            rest = _cells([*lines][number - 1 :], mark, number - 1)
            _, whole = next(rest)  # a title of a column may have a line break too
            return _examples(header if isinstance(whole, str) else whole, rest, columns)
    raise HabitError(columns.complaint(_likeliest([header for _, _, header in headers], columns)))


def from_workbook(raw: bytes, columns: Columns) -> Iterator[Found]:
    """Reads the first sheet that has the columns."""
    import openpyxl

    try:
        parts = zipfile.ZipFile(io.BytesIO(raw)).infolist()
        if sum(part.file_size for part in parts) > MOST_UNPACKED:
            raise TooLarge(f"it unpacks to more than the limit of {MOST_UNPACKED} bytes")
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(io.BytesIO(raw), read_only=True, data_only=True)
            sheets = []
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # which some writers get wrong
                sheets.append([[*map(_shown, row)] for row in sheet.iter_rows(values_only=True)])
    except HabitError:
        raise
    except Exception as error:  # the library raises whatever its XML makes it
        raise HabitError(f"it is no xlsx workbook, or is damaged: {error}") from None
    for rows in sheets:
        for number, header in enumerate(rows[:ABOVE], 1):
            if not columns.lacking(header):
                return _examples(header, enumerate(rows[number:], number + 1), columns)
    raise HabitError(
        columns.complaint(_likeliest([r for rows in sheets for r in rows[:ABOVE]], columns))
    )


def _likeliest(headers: list[list[str]], columns: Columns) -> list[str]:
    def likeness(header: list[str]) -> tuple[int, bool]:
        return len(columns.places(header)), sum(map(bool, header)) > 1

    return max(headers, key=likeness, default=[])


def _cells(lines: list[str], mark: str, above: int) -> Iterator[Line]:
    """Resumes at the next line after a broken quote, so that no other row is lost."""
    start = 0
    while start < len(lines):
        rest = (lines[number] for number in range(start, len(lines)))
        reader = csv.reader(rest, delimiter=mark, skipinitialspace=True, strict=True)
        try:
            cells: list[str] | str = [_GUARDED.sub("", cell) for cell in next(reader)]
            taken = reader.line_num
            if mark == "\t" and any("\t" in cell and "\n" in cell for cell in cells):
                raise csv.Error  # two stray quotes would make one row of several
        except csv.Error:
            cells, taken = "a quote is left open, or text follows a closing one", 1
            if mark == "\t" and lines[start].count("\t"):  # where quotes are mostly just text
                cells = lines[start].rstrip("\r\n").split("\t")
        yield above + start + 1, cells
        start += taken


def _examples(header: Sequence[str], lines: Iterable[Line], columns: Columns) -> Iterator[Found]:
    places = columns.places(header)
    for number, cells in lines:
        if isinstance(cells, str):
            yield Found(number, {}, fault=cells)
        elif any(map(str.strip, cells[len(header) :])):
            fault = f"it has {len(cells)} cells, and the header {len(header)}: is a quote missing?"
            yield Found(number, {}, fault=fault)
        elif any(map(str.strip, cells)) and cells != header:  # joined files repeat it
            texts = {field: cells[at] if at < len(cells) else "" for field, at in places.items()}
            row = {f: re.sub(r"\r\n?", "\n", text).strip() for f, text in texts.items()}
            empty = next((field for field in ("input", "expected") if not row[field]), None)
            gap = empty and f"the column {columns.names[empty]} is empty"
            if broken := next(filter(_FAILED.fullmatch, row.values()), None):
                gap = f"a cell holds the spreadsheet's error {broken}"
            yield Found(number, {field: text or None for field, text in row.items()}, True, gap)


def _shown(value: object) -> str:
    """A cell's value, roughly as the sheet shows it."""
    match value:
        case None:
            return ""
        case bool():
            return str(value).upper()
        case float() if value.is_integer():
            return str(int(value))
        case datetime.datetime() if value.time() == datetime.time():
            return value.date().isoformat()
    return str(value).replace("_x000D_", "\r")
