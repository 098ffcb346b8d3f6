"""Reads the examples for `init --from`, whose answers may be in several or in unnamed columns."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from habitd.daemon.cli.options import read_rows
from habitd.daemon.cli.terminal import note
from habitd.daemon.tasks.formats import rows
from habitd.daemon.tasks.formats.columns import Columns
from habitd.daemon.tasks.formats.found import Found, listed
from habitd.daemon.text import as_text, shorten
from habitd.store.errors import HabitError

PROBED = 200  # rows


@dataclass(frozen=True)
class _Probe(Columns):
    """Keeps the header of a file that lacks the usual columns."""

    header: list[str] = field(default_factory=list, compare=False)

    def complaint(self, header: Sequence[str]) -> str:
        self.header[:] = filter(str.strip, header)
        return super().complaint(header)


def read(file: Path, columns: Columns, expected: Sequence[str], encoding: str | None) -> rows.Rows:
    if expected[1:]:
        return _records(file, columns, expected, encoding)
    if expected:
        columns = replace(columns, expected=expected[0])
    elif not columns.input and file.is_file() and (pair := _two_columns(file, encoding)):
        columns = replace(columns, input=pair[0], expected=pair[1])
    return read_rows(file, None, columns, encoding)


def _two_columns(file: Path, encoding: str | None) -> list[str] | None:
    """The input's and the answer's, if there are just two. The answer is second, or recurs more."""
    probe = _Probe()
    with suppress(HabitError):
        rows.read(file, 1, probe, encoding)
    if len(pair := probe.header) != 2:
        return None
    good = rows.read(file, PROBED, Columns(pair[0], pair[1]), encoding).good
    first, second = ({as_text(one.row[key]) for one in good} for key in ("input", "expected"))
    return pair[::-1] if len(first) < 0.8 * len(second) else pair


def _records(file: Path, columns: Columns, names: Sequence[str], encoding: str | None) -> rows.Rows:
    """Each answer is a JSON object of the row's cells in these columns, less the empty ones."""
    records, rejected, skipped = dict[str, Found](), dict[str, Found](), 0
    gaps = dict[str, Found]()
    for name in names:
        column = rows.read(file, None, replace(columns, expected=name), encoding)
        skipped = max(skipped, column.skipped)
        for found in column.good:
            empty = found._replace(row=found.row | {"expected": {}}, from_text=False)
            records.setdefault(found.place, empty).row["expected"][name] = found.row["expected"]
        lacking = (f"the column {name} is empty", f"there is no column {shorten(name)},")
        for found in column.rejected:  # a name that no row has is misspelt
            is_gap = any(words in (found.fault or "") for words in lacking[: 1 + bool(column.good)])
            (gaps if is_gap else rejected)[found.place] = found
    rejected |= {place: found for place, found in gaps.items() if place not in records}
    good = [found for place, found in records.items() if place not in rejected]
    note(notice := f"Took {listed(names)} as the fields of the right answer.")
    good.sort(key=lambda found: (found.line, found.record or 0))
    return rows.Rows(good, [*rejected.values()], [notice], skipped)
