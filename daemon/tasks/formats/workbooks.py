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
        sheet.reset_dimensions()  # which some writers get wrong
        for number, values in enumerate(islice(sheet.values, tables.ABOVE), 1):
            header = [*map(_shown, values)]
            while header and not header[-1]:
                header.pop()
            if not columns.lacking(header):
                if others := listed(other.title for other in sheets if other is not sheet):
                    notices.say(f"Read the sheet {shorten(sheet.title)}, and left out {others}.")
                rest = sheet.iter_rows(min_row=number + 1, max_col=len(header), values_only=True)
                lines = ((n, [*map(_shown, row)]) for n, row in enumerate(rest, number + 1))
                return tables.examples(header, lines, columns, notices)
            tried.append(header)
    raise tables.no_header(tried, columns)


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
