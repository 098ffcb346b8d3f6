"""Examples from CSV and TSV, and from the cells of any table."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TextIO

from habitd.daemon.tasks.formats.columns import Columns
from habitd.daemon.tasks.formats.found import LONGEST, TOO_LONG, Found, Notices
from habitd.daemon.tasks.formats.negation import negation
from habitd.store.errors import HabitError, TooLarge

DELIMITERS = ",;\t|"
ABOVE = 30  # lines that may stand above the header
LONGEST_HEADER = 100_000

Line = tuple[int, list[str] | str]
"""A line's number, and its cells or its error."""

_FAILED = re.compile(r"#(N/A|(VALUE|REF|DIV/0|NUM|NULL|SPILL)!|NAME\?)")
_GUARDED = re.compile(r"^'(?='*[=+\-@\t\r])")
_BROKEN_QUOTE = "a quote is left open, or text follows a closing one"


def guarded(text: str) -> str:
    """Quotes text that a spreadsheet would run as a formula. Reading removes the quote."""
    return f"'{text}" if re.match(r"'*[=+\-@\t\r]", text) else text


def from_text(text: TextIO, columns: Columns, notices: Notices) -> Iterator[Found]:
    csv.field_size_limit(LONGEST)
    tried = []
    # Above the header, a title may hold stray quotes: so each line is tried by itself.
    for number in range(1, ABOVE + 1):
        start, line = text.tell(), _next_line(text)[:LONGEST_HEADER]
        for mark in DELIMITERS:
            header = next(csv.reader([line], delimiter=mark, skipinitialspace=True), [])
            if not columns.lacking(header):
                text.seek(start)
                rest = _lines(text, mark, number)
                _, whole = next(rest)  # a title of a column may have a line break too
                if not isinstance(whole, str) and not columns.lacking(whole):
                    header = whole
                return examples(header, rest, columns, notices)
            tried.append(header)
    raise no_header(tried, columns)


def no_header(tried: list[list[str]], columns: Columns) -> HabitError:
    """The error for the line that looks most like a header."""

    def likeness(header: list[str]) -> tuple[int, bool]:
        return len(columns.places(header)), sum(map(bool, header)) > 1

    return HabitError(columns.complaint(max(tried, key=likeness, default=[])))


def examples(
    header: Sequence[str], lines: Iterable[Line], columns: Columns, notices: Notices
) -> Iterator[Found]:
    places, others = columns.take(header, notices)
    notices.unused(header[at] for at in others)
    for number, cells in lines:
        if isinstance(cells, str):
            yield Found(number, {}, fault=cells)
        elif any(map(str.strip, cells[len(header) :])):
            fault = f"it has {len(cells)} cells, and the header {len(header)}: is a quote missing?"
            yield Found(number, {}, fault=fault)
        elif any(map(str.strip, cells)) and cells != header:  # joined files repeat it
            cells = [cell.strip() for cell in cells] + [""] * (len(header) - len(cells))
            given = {field: [cells[at] for at in indexes] for field, indexes in places.items()}
            row: dict[str, Any] = {field: values[0] or None for field, values in given.items()}
            row["input"] = columns.input_of(given["input"])
            empty = next((field for field in ("input", "expected") if not any(given[field])), None)
            gap = empty and f"the column {columns.names[empty][0]} is empty"
            used = (cell for values in given.values() for cell in values)
            if broken := next(filter(_FAILED.fullmatch, used), None):
                gap = f"a cell holds the spreadsheet's error {broken}"
            yield Found(number, row, True, gap, negation({header[at]: cells[at] for at in others}))


def _lines(text: TextIO, mark: str, number: int) -> Iterator[Line]:
    """Resumes at the next line after a broken quote, so that no other row is lost."""
    cells: list[str] | str
    while True:
        start = text.tell()
        reader = csv.reader(_row(text), delimiter=mark, skipinitialspace=True, strict=True)
        try:
            cells, taken = [_GUARDED.sub("", cell) for cell in next(reader)], reader.line_num
            if mark == "\t" and any("\t" in cell and "\n" in cell for cell in cells):
                raise csv.Error  # two stray quotes would make one row of several
        except StopIteration:
            return
        except TooLarge:
            text.seek(start)
            cells, taken = _pass_long_row(text, mark)
        except csv.Error:
            text.seek(start)
            line, cells, taken = _next_line(text), _BROKEN_QUOTE, 1
            if mark == "\t" and "\t" in line:  # where quotes are mostly just text
                cells = line.rstrip("\n").split("\t")
        yield number, cells
        number += taken


def _row(text: TextIO) -> Iterator[str]:
    """As many lines as one row asks for, up to the limit."""
    size = 0
    while line := text.readline(LONGEST):
        if (size := size + len(line)) >= LONGEST:
            raise TooLarge(TOO_LONG)
        yield line.replace("\0", "")


def _pass_long_row(text: TextIO, mark: str) -> tuple[str, int]:
    """Reads to the end of a row without keeping it. Returns its fault and its number of lines."""
    start, quotes, lines = text.tell(), 0, 0
    piece = text.readline(LONGEST)
    is_quoted = re.search(rf'(^|{re.escape(mark)}) *"', piece)
    while piece:
        quotes, lines = quotes + piece.count('"'), lines + piece.endswith("\n")
        if piece.endswith("\n") and not (is_quoted and quotes % 2):
            break
        piece = text.readline(LONGEST)
    if is_quoted and quotes % 2:
        text.seek(start)
        _next_line(text)
        return _BROKEN_QUOTE, 1
    return TOO_LONG + f", over {lines} lines" * (lines > 1), lines


def _next_line(text: TextIO) -> str:
    """Reads a whole line, and returns no more of it than the limit."""
    line = piece = text.readline(LONGEST)
    while piece and not piece.endswith("\n"):
        piece = text.readline(LONGEST)
    return line.replace("\0", "")
