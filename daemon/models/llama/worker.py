"""The model's worker process: one JSON line in, one JSON line out, until its input ends.

Lines with `progress` may come before the reply. Each restarts the supervisor's timeout.
"""

import os
import sys
from pathlib import Path

from habitd.daemon.background import private_stdout
from habitd.daemon.models.base import Generation, TokenRequest, Tokens
from habitd.store.errors import HabitError
from habitd.store.records import Record

PREPARED_AT_ONCE = 8  # tokens; a live task may have to wait for this many


class WorkerSettings(Record):
    gguf: Path
    context: int
    threads: int
    gpu_layers: int | None = None  # None plans them
    beside_trainer: bool = False
    qlora: bool = False  # of that trainer


class WorkerRequest(Record):
    generate: tuple[TokenRequest, ...] = ()
    prepare: TokenRequest | None = None


class WorkerReply(Record):
    generations: tuple[Generation, ...] = ()
    prepared: bool = False
    progress: tuple[int, Tokens] | None = None  # a request by its index, and its tokens so far
    error: str | None = None


def main(settings: WorkerSettings) -> None:
    write_line = private_stdout()
    os.nice(5)  # under a flood, storing what arrives matters more than answering it
    from habitd.daemon.models.llama.placement import placed_engine, planned_layers

    def send(reply: WorkerReply) -> None:
        write_line(reply.model_dump_json())

    def progress(index: int, tokens: Tokens) -> None:
        send(WorkerReply(progress=(index, tokens)))

    try:
        if (layers := settings.gpu_layers) is None:
            trainer = settings.model_dump(include={"beside_trainer", "qlora"})
            layers = planned_layers(settings.gguf, **trainer)
        engine = placed_engine(settings.gguf, settings.context, settings.threads, layers)
    except HabitError as error:
        send(WorkerReply(error=str(error)))
        return

    send(WorkerReply())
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


if __name__ == "__main__":
    main(WorkerSettings.model_validate_json(sys.argv[1]))
