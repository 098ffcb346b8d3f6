"""Results go to standard output; progress, notes and logs to standard error."""

import asyncio
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table

from habitd.store.errors import Unavailable

Bar = Callable[[str, float], None]
"""Takes the current stage, and the share of it that is done."""

_errors = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def printable(text: str) -> str:
    """Escapes control characters, so that users' text cannot steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda c: ascii(c[0])[1:-1], text)


def note(text: str) -> None:
    _errors.print(printable(text))


@contextmanager
def if_stopped(state: Callable[[], str]) -> Iterator[None]:
    """Says how far the work had come, if Ctrl-C or an outage ends it."""
    try:
        yield
    except (KeyboardInterrupt, asyncio.CancelledError, Unavailable):
        note(f"Stopped. {state()}")
        raise


def note_rejections(errors: Sequence[Mapping[str, object]], most: int = 20) -> None:
    for error in errors[:most]:
        place = error.get("file") or f"line {error['line']}"
        note(f"{place}: {error['error']}")
    if len(errors) > most:
        note(f"...and {len(errors) - most} more; --json lists them all")


def say(text: str) -> None:
    print(printable(text))


def say_json(value: object) -> None:
    print(json.dumps(value))


def table(header: Sequence[str], rows: Iterable[Sequence[object]], *, stderr: bool = False) -> None:
    grid = Table(*map(printable, header), box=None, pad_edge=False)
    for row in rows:
        grid.add_row(*("-" if cell is None else printable(str(cell)) for cell in row))
    Console(stderr=stderr, markup=False, highlight=False, emoji=False).print(grid)


@contextmanager
def progress() -> Iterator[Bar]:
    """A bar on a terminal; elsewhere, a line for each stage."""
    columns = (
        TextColumn("{task.description}"),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
    )
    live = _errors.is_terminal
    with Progress(*columns, console=_errors, transient=True, disable=not live) as bars:
        bar = bars.add_task("", total=1)

        def show(stage: str, done: float) -> None:
            if stage != bars.tasks[0].description:
                bars.reset(bar, description=stage)
                if not live:
                    note(f"{stage}...")
            bars.update(bar, completed=done)

        yield show
