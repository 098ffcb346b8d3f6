"""Examples from a file, whatever its format."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from habitd.daemon.agent.payloads import ExampleIn, json_of, parse
from habitd.daemon.tasks.formats import records, tables
from habitd.daemon.tasks.formats.columns import Columns, Found
from habitd.daemon.text import decode
from habitd.store.errors import HabitError, TooLarge

MOST_BYTES = 500_000_000


@dataclass(frozen=True)
class Rows:
    """A file's usable rows, and its errors. One line may hold several rows, as a chat does."""

    good: list[Found] = field(default_factory=list)
    bad: dict[int, str] = field(default_factory=dict)  # by line
    notices: list[str] = field(default_factory=list)  # plain sentences on how it was read

    def for_output(self, output: str) -> "Rows":
        """Parses answers that came as a cell's or a message's text, if the agent outputs JSON."""
        rows = Rows([], dict(self.bad), [*self.notices])
        for found in self.good:
            expected = found.row["expected"]
            if found.from_text and output in ("json", "tool_call") and isinstance(expected, str):
                try:
                    found = Found(found.line, found.row | {"expected": json_of(expected)})
                except HabitError as error:
                    rows.bad[found.line] = f"`expected` must be JSON for this agent; {error}"
                    continue
            rows.good.append(found)
        return rows


def read(path: Path, limit: int | None = None, columns: Columns | None = None) -> Rows:
    rows = Rows()
    try:
        for line, row, from_text, fault in islice(_rows(path, columns or Columns()), limit):
            try:
                if fault:
                    raise HabitError(fault)
                rows.good.append(Found(line, parse(ExampleIn, row).model_dump(), from_text))
            except HabitError as error:
                rows.bad[line] = str(error)
    except OSError as error:
        raise HabitError(f"cannot read {path}: {error.strerror}") from None
    except HabitError as error:
        raise type(error)(f"{path}: {error}") from None
    if not (rows.good or rows.bad):
        raise HabitError(f"{path} has no rows")
    return rows


def _rows(path: Path, columns: Columns) -> Iterator[Found]:
    if path.stat().st_size > MOST_BYTES:
        raise TooLarge(f"it is larger than the limit of {MOST_BYTES} bytes")
    raw = path.read_bytes()
    if raw.startswith(b"PK\x03\x04"):
        return tables.from_workbook(raw, columns)
    if raw.startswith(b"\xd0\xcf\x11\xe0"):
        raise HabitError("it is an old or encrypted Excel file: save it as plain xlsx or CSV")
    try:
        text = decode(raw)
    except ValueError as error:
        raise HabitError(f"it is not UTF-8 text: {error}") from None
    if "\0" in text.partition("\n")[0]:
        raise HabitError("it is not text: the formats are CSV, TSV, xlsx, JSON and JSON Lines")
    suffix = path.suffix.lower()
    is_json = suffix in (".json", ".jsonl", ".ndjson") or text.lstrip().startswith(("{", "["))
    if is_json and suffix not in (".csv", ".tsv"):
        return records.from_json(text, columns)
    return tables.from_text(text.replace("\0", ""), columns) if text.strip() else iter(())
