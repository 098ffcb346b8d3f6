"""The policy's process: one JSON line in, one JSON line out. It ends when its input does.

Lines with `progress` may come before the reply.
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
    say = private_stdout()
    os.nice(5)  # under a flood, storing what arrives matters more than answering it
    from habitd.daemon.models.llama.placement import placed_engine, planned_layers

    try:
        if (layers := settings.gpu_layers) is None:
            room = settings.model_dump(include={"beside_trainer", "qlora"})
            layers = planned_layers(settings.gguf, **room)
        engine = placed_engine(settings.gguf, settings.context, settings.threads, layers)
    except HabitError as error:
        say(WorkerReply(error=str(error)).model_dump_json())
        return

    def wrote(index: int, tokens: Tokens) -> None:
        say(WorkerReply(progress=(index, tokens)).model_dump_json())

    say(WorkerReply().model_dump_json())
    for line in sys.stdin.buffer:
        order = WorkerRequest.model_validate_json(line)
        try:
            reply = WorkerReply(
                generations=tuple(engine.generate(order.generate, wrote)),
                prepared=bool(order.prepare and engine.prepare(order.prepare, PREPARED_AT_ONCE)),
            )
        except HabitError as error:
            reply = WorkerReply(error=str(error))
        say(reply.model_dump_json())


if __name__ == "__main__":
    main(WorkerSettings.model_validate_json(sys.argv[1]))
