"""The values of a JSON array or of JSON Lines, read one at a time."""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from habitd.daemon.agent.payloads import json_of
from habitd.daemon.tasks.formats.columns import Columns
from habitd.daemon.tasks.formats.found import LONGEST, TOO_LONG, Found, Notices
from habitd.store.errors import HabitError, TooLarge

AHEAD = 1 << 16  # characters that are at hand whenever a value starts

_SPACE, _GAP, _LINE = re.compile(r"[\s\ufeff]*"), re.compile(r"[\s,]*"), re.compile(r".*")
_IN_STRING, _BETWEEN = re.compile(r'(?:[^"\\]++|\\.)*+', re.S), re.compile(r'[^"\[\]{}]*')
_WRAPPER = re.compile(r'\{\s*"(?:data|rows|examples|items|records)"\s*:\s*(?=\[)')
_DECODER = json.JSONDecoder()


def values(text: TextIO, columns: Columns, notices: Notices) -> Iterator[tuple[Found, Any]]:
    """Each value after its place in the file. In place of a broken one comes its error."""
    cursor = _Cursor(text)
    cursor.skip(_SPACE)
    if (wrapper := _WRAPPER.match(cursor.peek(AHEAD))) and _is_only_a_wrapper(cursor, columns):
        cursor.advance(wrapper.end())
        yield from _array(cursor)
        if cursor.peek(AHEAD).strip() != "}":
            notices.say(f"Left out what follows the array that ends on line {cursor.line}.")
    elif cursor.peek() == "[":
        yield from _array(cursor)
        line = cursor.line
        if cursor.skip(_SPACE):
            raise HabitError(f"more follows the array that ends on line {line}")
    else:
        yield from _lines(cursor)


class _Cursor:
    """A place in a text, of which only the part just ahead is in memory."""

    def __init__(self, text: TextIO) -> None:
        self._text, self._held, self._at = text, "", 0
        self.line = 1

    def peek(self, size: int = 1) -> str:
        self._hold(size)
        return self._held[self._at : self._at + size]

    def advance(self, size: int) -> None:
        self.line += self._held.count("\n", self._at, self._at + size)
        self._at += size

    def skip(self, run: re.Pattern[str]) -> str:
        """Passes all that the pattern matches. Returns the next character, if there is one."""
        self._hold(2)
        while (found := run.match(self._held, self._at)) and found.end() > self._at:
            self.advance(found.end() - self._at)
            self._hold(2)
        return self.peek()

    def decode(self) -> tuple[Any, int]:
        """The value that starts here, and its length."""
        size = AHEAD
        while True:
            has_more = self._hold(size)
            try:
                value, end = _DECODER.raw_decode(self._held, self._at)
                return value, end - self._at
            except json.JSONDecodeError as error:
                is_cut = error.msg.startswith("Unterminated") or error.pos > len(self._held) - 16
                if not (is_cut and has_more):
                    raise
            if size == LONGEST:
                raise TooLarge(TOO_LONG)
            size = min(size * 4, LONGEST)

    def pass_value(self) -> None:
        """Passes a value that is too long to decode, by its brackets."""
        depth = 0
        while mark := self.skip(_BETWEEN):
            self.advance(1)
            if mark == '"' and self.skip(_IN_STRING):
                self.advance(1)
            if not (depth := depth + (mark in "[{") - (mark in "]}")):
                return

    def _hold(self, size: int) -> bool:
        """Reads on until so many characters lie ahead. Returns whether the text has that many."""
        if len(self._held) - self._at < size and (more := self._text.read(size + AHEAD)):
            self._held, self._at = self._held[self._at :] + more, 0
        return len(self._held) - self._at >= size


def _array(cursor: _Cursor) -> Iterator[tuple[Found, Any]]:
    cursor.advance(1)
    number = 0
    while (mark := cursor.skip(_GAP)) != "]":
        if not mark:
            raise HabitError("broken JSON: the array is cut off")
        place = Found(cursor.line, {}, record=(number := number + 1))
        try:
            value, size = cursor.decode()
            cursor.advance(size)
        except TooLarge as error:
            value = error
            cursor.pass_value()
        except (ValueError, RecursionError) as error:  # and no line is sure to start a record
            cause = getattr(error, "msg", error)
            raise HabitError(f"broken JSON in the record from {place.place}: {cause}") from None
        yield place, value
    cursor.advance(1)


def _lines(cursor: _Cursor) -> Iterator[tuple[Found, Any]]:
    while cursor.skip(_SPACE):
        place = Found(cursor.line, {})
        try:
            value, size = cursor.decode()
            cursor.advance(size)
        except (TooLarge, ValueError, RecursionError) as error:
            value = error if isinstance(error, TooLarge) else _fault(cursor.peek(AHEAD))
            cursor.skip(_LINE)
        yield place, value


def _is_only_a_wrapper(cursor: _Cursor, columns: Columns) -> bool:
    """Whether the object that starts here is the whole file, and no row itself."""
    try:
        value, size = cursor.decode()
    except TooLarge:
        return True
    except (ValueError, RecursionError):
        return False
    is_a_row = {"input", "expected"} & {*columns.places([*value])}
    return not is_a_row and not cursor.peek(size + AHEAD)[size:].strip()


def _fault(text: str) -> HabitError:
    try:
        json_of(text.partition("\n")[0])
    except HabitError as error:
        return error
    return HabitError("broken JSON")
