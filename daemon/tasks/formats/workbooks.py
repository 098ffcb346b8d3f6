"""Examples from xlsx."""

import datetime
import re
import warnings
import zipfile
from collections.abc import Iterator
from itertools import islice
from typing import IO, Any

from habitd.daemon.tasks.formats import tables
from habitd.daemon.tasks.formats.columns import Columns
from habitd.daemon.tasks.formats.found import Found, Notices, listed
from habitd.daemon.text import shorten
from habitd.store.errors import HabitError, TooLarge

MOST_UNPACKED = 2_000_000_000


def from_workbook(file: IO[bytes], columns: Columns, notices: Notices) -> Iterator[Found]:
    """Reads the first sheet that has the columns."""
    import openpyxl

    warnings.filterwarnings("ignore", module="openpyxl")  # about styles, which are not read
    try:
        if sum(part.file_size for part in zipfile.ZipFile(file).infolist()) > MOST_UNPACKED:
            raise TooLarge(f"it unpacks to more than the limit of {MOST_UNPACKED} bytes")
        book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        yield from _examples(book.worksheets, columns, notices)
    except HabitError:
        raise
    except Exception as error:  # the library raises whatever its XML makes it
        raise HabitError(f"it is no xlsx workbook, or is damaged: {error}") from None


def _examples(sheets: list[Any], columns: Columns, notices: Notices) -> Iterator[Found]:
    tried = []
    for sheet in sheets:
        rows = _rows(sheet)
        for _, values in islice(rows, tables.ABOVE):
            header = _cells(values, max(values, default=0))
            if not columns.lacking(header):
                if others := listed(other.title for other in sheets if other is not sheet):
                    notices.say(f"Read the sheet {shorten(sheet.title)}, and left out {others}.")
                lines = ((number, _cells(row, len(header))) for number, row in rows if row)
                return tables.examples(header, lines, columns, notices)
            tried.append(header)
    raise tables.no_header(tried, columns)


def _rows(sheet: Any) -> Iterator[tuple[int, dict[int, object]]]:
    """Each row's number, and its values by column.

    `iter_rows` would keep every row's format, and fill each row up to its last formatted cell.
    """
    from openpyxl.worksheet._reader import WorkSheetParser

    book = sheet.parent
    dates = book.epoch, book._date_formats, book._timedelta_formats
    with sheet._get_source() as source:
        parser = WorkSheetParser(source, sheet._shared_strings, True, *dates)
        for number, cells in parser.parse():
            parser.row_dimensions.clear()
            yield number, {c["column"]: c["value"] for c in cells if c["value"] is not None}


def _cells(values: dict[int, object], width: int) -> list[str]:
    return [_shown(values.get(column)) for column in range(1, width + 1)]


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
    return re.sub(r"(_x000D_|\r)\n?", "\n", str(value))
