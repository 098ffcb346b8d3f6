"""The program's own log, on standard error. No erasure reaches it, so it can leave text out."""

import asyncio
import logging
import sqlite3
import sys
import traceback
from contextlib import suppress

import structlog
from structlog.typing import EventDict, Processor

from habitd.store.errors import Unavailable

_TEXT_KEYS = ("id", "topic", "of", "detail")  # keys whose values a sender chose, or that quote one
_OUTAGES = (Unavailable, OSError, sqlite3.Error)  # whose messages hold no sender's text


def start_logging(level: str = "info", *, text: bool = True) -> None:
    plain = structlog.dev.plain_traceback
    renderer = structlog.dev.ConsoleRenderer(
        colors=sys.stderr.isatty(), exception_formatter=plain, repr_native_str=True
    )
    processors: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper("%H:%M:%S", utc=False),
        _with_text if text else _without_text,
        renderer,
    ]
    structlog.configure(
        processors=processors,
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: _Stderr(),
    )
    logging.lastResort = _Libraries(text=text)


def _with_text(_logger: object, _level: str, entry: EventDict) -> EventDict:
    if isinstance(cause := entry.get("cause"), BaseException):
        entry["cause"] = str(cause) or repr(cause)
    return entry


def _without_text(_logger: object, _level: str, entry: EventDict) -> EventDict:
    if isinstance(cause := entry.get("cause"), BaseException):
        entry["cause"] = _named(cause)
    if raised := entry.pop("exc_info", None):
        error = raised[1] if isinstance(raised, tuple) else sys.exception()
        frames = traceback.format_tb(error.__traceback__) if error else []
        entry["exception"] = "".join(frames) + (_named(error) if error else "")
    return {key: value for key, value in entry.items() if key not in _TEXT_KEYS}


def _named(error: BaseException) -> str:
    """Describes an error without quoting any sender."""
    return str(error) if isinstance(error, _OUTAGES) else type(error).__name__


class _Stderr:
    def msg(self, line: str) -> None:
        with suppress(OSError):  # stderr may go to the disk that is full
            print(line, file=sys.stderr, flush=True)

    debug = info = warning = error = exception = msg


class _Libraries(logging.Handler):
    """Passes on libraries' warnings. Without text, they lose their arguments and further lines."""

    def __init__(self, *, text: bool) -> None:
        super().__init__(logging.WARNING)
        self._text = text

    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info and record.exc_info[0] is asyncio.CancelledError:
            return  # a request that a stop has cut off
        message = record.getMessage() if self._text else str(record.msg).partition("\n")[0]
        structlog.get_logger().warning(message, library=record.name, exc_info=record.exc_info)
