"""The model's worker process: one JSON line in, one JSON line out, until its input ends.

Lines with `progress` may come before the reply. Each restarts the supervisor's timeout.
"""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from habitd.daemon.background import private_stdout
from habitd.daemon.models.base import Generation, TokenRequest, Tokens
from habitd.daemon.models.card import Footprint
from habitd.store.errors import HabitError
from habitd.store.records import Record

if TYPE_CHECKING:
    from habitd.daemon.models.llama.engine import Engine

PREPARED_AT_ONCE = 8  # tokens; a live task may have to wait for this many


class WorkerSettings(Record):
    gguf: Path
    context: int
    threads: int
    gpu_layers: int | None = None  # None plans them
    trainer: Footprint | None = None  # the plan leaves room for it
    prefixes: tuple[Path, str] | None = None  # a folder for long ones, and the GGUF's digest


class Placement(Record):
    """Where a worker put the model."""

    card: bool = False  # whether it has opened one
    layers: int = 0  # that are there
    fallback: str | None = None  # why the others are on the CPU, though there is a card


class WorkerRequest(Record):
    generate: tuple[TokenRequest, ...] = ()
    prepare: TokenRequest | None = None


class WorkerReply(Record):
    generations: tuple[Generation, ...] = ()
    prepared: bool = False
    progress: tuple[int, Tokens] | None = None  # a request by its index, and its tokens so far
    error: str | None = None
    placement: Placement = Placement()  # in the first reply


def main(settings: WorkerSettings) -> None:
    write_line = private_stdout()
    os.nice(5)  # under a flood, storing what arrives matters more than answering it

    def send(reply: WorkerReply) -> None:
        write_line(reply.model_dump_json())

    def progress(index: int, tokens: Tokens) -> None:
        send(WorkerReply(progress=(index, tokens)))

    try:
        engine, placed = _load(settings)
    except HabitError as error:
        send(WorkerReply(error=str(error)))
        return

    send(WorkerReply(placement=placed))
    if not engine:
        return
    if settings.prefixes:
        engine.keep_prefixes_in(*settings.prefixes)
    for line in sys.stdin.buffer:
        asked = WorkerRequest.model_validate_json(line)
        try:
            reply = WorkerReply(
                generations=tuple(engine.generate(asked.generate, progress)),
                prepared=bool(asked.prepare and engine.prepare(asked.prepare, PREPARED_AT_ONCE)),
            )
        except HabitError as error:
            reply = WorkerReply(error=str(error))
        send(reply)


def _load(settings: WorkerSettings) -> tuple["Engine | None", Placement]:
    """No engine if the plan has no layer for the card: a new process will not have opened it."""
    from habitd.daemon.models.llama import placement

    wanted, fallback = settings.gpu_layers, None
    memory = None if wanted == 0 else placement.video_memory()
    if not memory:
        wanted, fallback = 0, "llama.cpp finds no GPU" if wanted else None
    elif wanted is None:
        size = placement.ModelSize.of(settings.gguf, settings.context)
        if (wanted := placement.layers_that_fit(memory, size, settings.trainer)) < size.layers:
            shared = ", which it shares with the trainer" if settings.trainer else ""
            free = f"{memory.free / 1e9:.1f} GB free{shared}"
            fallback = f"{wanted} of {size.layers} layers fit the card's {free}"
        if not wanted:
            return None, Placement(card=True, fallback=fallback)
    engine, layers = placement.placed_engine(
        settings.gguf, settings.context, settings.threads, wanted
    )
    if layers < wanted:
        fallback = f"{wanted} layers failed to load on the card"
    return engine, Placement(card=bool(memory), layers=layers, fallback=fallback)


if __name__ == "__main__":
    main(WorkerSettings.model_validate_json(sys.argv[1]))
