"""Examples from a file, whatever its format."""

import io
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import IO, Any

from habitd.daemon.agent.payloads import ExampleIn, json_of, parse
from habitd.daemon.tasks.formats import records, tables, workbooks
from habitd.daemon.tasks.formats.columns import Columns
from habitd.daemon.tasks.formats.decoding import BLOCK, UNDECODED, as_stream
from habitd.daemon.tasks.formats.found import Found, Notices
from habitd.daemon.text import as_text, shorten, to_json
from habitd.store.errors import HabitError, TooLarge
from habitd.store.experience import input_key
from habitd.store.outputs import Output

MOST_BYTES = 500_000_000
MOST_CONFLICTS = 100  # that are named


@dataclass(frozen=True)
class Rows:
    """A file's usable rows, and its errors. One line may hold several rows, as a chat does."""

    good: list[Found] = field(default_factory=list)
    rejected: list[Found] = field(default_factory=list)  # each with its `fault`
    notices: list[str] = field(default_factory=list)  # plain sentences on how it was read
    skipped: int = 0  # sound rows that must not be learnt

    @property
    def bad(self) -> dict[int, str]:
        """The first fault of each line."""
        return {found.line: str(found.fault) for found in reversed(self.rejected)}

    def for_output(self, output: str) -> "Rows":
        """Gives each answer the form that an agent with this `output` takes."""
        rows = replace(self, good=[], rejected=[*self.rejected])
        for found in self.good:
            try:
                rows.good.append(_in_form(found, output))
            except HabitError as error:
                cause = f"`expected` must be JSON for this agent; {error}"
                rows.rejected.append(found.rejected(cause))
        return rows

    def batches(self, size: int) -> Iterator[list[Found]]:
        """The good rows, about `size` at a time. Rows with the same input stay together."""
        batch: list[Found] = []
        for alike in _by_input(self.good):
            if len(batch := batch + alike) >= size:
                yield batch
                batch = []
        if batch:
            yield batch


def read(
    path: Path,
    limit: int | None = None,
    columns: Columns | None = None,
    encoding: str | None = None,
) -> Rows:
    """Streams the file, and keeps only the fields of its first `limit` rows."""
    good, rejected, notices, skipped = list[Found](), list[Found](), Notices(), 0
    try:
        with _opened(path) as file:
            suffix = path.suffix.lower()
            for found in islice(
                _rows(file, suffix, columns or Columns(), encoding, notices), limit
            ):
                if found.skipped:
                    notices.count(f"Rows skipped because {found.skipped}")
                    skipped += 1
                else:
                    found = _checked(found)
                    (rejected if found.fault else good).append(found)
    except OSError as error:
        raise HabitError(f"cannot read {path}: {error.strerror}") from None
    except (UnicodeError, OverflowError) as error:  # the latter of a stateful codec
        raise HabitError(f"cannot decode {path}: {error}; try another --encoding") from None
    except HabitError as error:
        raise type(error)(f"{path}: {error}") from None
    if not (good or rejected or skipped):
        raise HabitError(f"{path} has no rows")
    return Rows(good, rejected, notices.sentences() + _conflicts(good), skipped)


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    """The readers go back in a file, so what comes through a pipe is copied first."""
    with path.open("rb") as file:
        if path.is_file():
            yield file
            return
        with tempfile.TemporaryFile() as copy:
            while copy.tell() <= MOST_BYTES and (block := file.read(BLOCK)):
                copy.write(block)
            yield copy


def _rows(
    file: IO[bytes], suffix: str, columns: Columns, encoding: str | None, notices: Notices
) -> Iterator[Found]:
    if file.seek(0, io.SEEK_END) > MOST_BYTES:
        raise TooLarge(f"it is larger than the limit of {MOST_BYTES} bytes")
    file.seek(0)
    if (magic := file.read(4)) == b"PK\x03\x04":
        return workbooks.from_workbook(file, columns, notices)
    if magic == b"\xd0\xcf\x11\xe0":
        raise HabitError("it is an old or encrypted Excel file: save it as plain xlsx or CSV")
    text = as_stream(file, encoding)
    advice = "" if encoding else "; if that is wrong, name another with --encoding"
    notices.say(f"Read the text as {text.encoding}{advice}.")
    start, head = text.tell(), text.read(BLOCK)
    text.seek(start)
    if "\0" in head.partition("\n")[0]:
        raise HabitError("it is not text: the formats are CSV, TSV, xlsx, JSON and JSON Lines")
    is_json = suffix in (".json", ".jsonl", ".ndjson") or head.lstrip().startswith(("{", "["))
    if is_json and suffix not in (".csv", ".tsv"):
        return records.from_json(text, columns, notices)
    return tables.from_text(text, columns, notices) if head.strip() else iter(())


def _checked(found: Found) -> Found:
    if found.fault:
        return found
    try:
        return found._replace(row=parse(ExampleIn, found.row).model_dump())
    except TooLarge as error:
        return found.rejected(error)
    except HabitError as error:
        undecoded = UNDECODED.search(to_json(found.row))
        cause = "it has bytes that are no text in this encoding: name the right one with --encoding"
        return found.rejected(cause if undecoded else error)


def _in_form(found: Found, output: str) -> Found:
    """A cell's text is JSON for an agent that outputs JSON, and a number is text for the others."""
    expected: Any = found.row["expected"]
    if output not in ("json", "tool_call"):
        expected = as_text(expected) if isinstance(expected, int | float) else expected
    elif found.from_text and isinstance(expected, str):
        expected = json_of(expected)
    if expected is found.row["expected"]:
        return found
    return found._replace(row=found.row | {"expected": expected}, from_text=False)


def _by_input(rows: list[Found]) -> Iterator[list[Found]]:
    groups: dict[str, list[Found]] = {}
    for found in rows:
        groups.setdefault(input_key(found.row["input"]), []).append(found)
    return iter(groups.values())


def _conflicts(rows: list[Found]) -> list[str]:
    """A sentence for each row whose input gets another answer in its last row."""
    pairs = [
        (one, last)
        for *earlier, last in _by_input(rows)
        for one in earlier
        if Output.of(one.row["expected"]) != Output.of(last.row["expected"])
    ]
    named = [
        f"{shorten(one.row['input'])} has the answer {shorten(one.row['expected'])} "
        f"on {one.place}, and {shorten(last.row['expected'])} on {last.place}. "
        "In learning, the later one wins."
        for one, last in pairs[:MOST_CONFLICTS]
    ]
    more = len(pairs) - len(named)
    return named + [f"Further rows that a later one contradicts: {more}."] * bool(more)
