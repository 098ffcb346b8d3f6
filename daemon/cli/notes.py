"""Prints what became of a new note, and declares how long a command waits for that."""

from typing import Annotated

import typer

from habitd.daemon.agent.payloads import PATIENCE, NoteReport
from habitd.daemon.cli.terminal import say, table
from habitd.daemon.text import abridged, as_text

Wait = Annotated[
    float, typer.Option(min=0, max=PATIENCE, help="Seconds for a new note's trial on history.")
]
WAIT = 30
WIDEST = 60  # characters of a cell


def show_report(report: NoteReport | None) -> None:
    if not report:
        return
    say(report["summary"])
    rows = [
        (
            one["id"],
            *(abridged(as_text(one[key]), WIDEST) for key in ("input", "before", "after")),
            "verified" * one["verified"],
        )
        for one in report["changes"]
    ]
    if rows:
        table(("task", "input", "was", "becomes", "goes against"), rows)
    if more := report["changed"] - len(rows):
        say(f"And {more} more.")
