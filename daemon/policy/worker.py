"""The policy's process: one JSON line in, one JSON line out. It ends when its input does.

An empty line on the way says that one answer of a batch is done.
"""

import os
import sys
from pathlib import Path

from habitd.daemon.agent.policy import Generation, Request
from habitd.daemon.child import private_stdout
from habitd.store.errors import HabitError
from habitd.store.events import Record

PREPARED_AT_ONCE = 8  # tokens; a live task may have to wait for this many


class Settings(Record):
    gguf: Path
    context: int
    threads: int
    gpu_layers: int | None = None  # None plans them
    beside_trainer: bool = False
    qlora: bool = False  # of that trainer


class Order(Record):
    generate: tuple[Request, ...] = ()
    prepare: Request | None = None


class Reply(Record):
    generations: tuple[Generation, ...] = ()
    prepared: bool = False
    error: str | None = None


def main(settings: Settings) -> None:
    say = private_stdout()
    os.nice(5)  # under a flood, storing what arrives matters more than answering it
    from habitd.daemon.policy.placement import placed_engine, planned_layers

    try:
        if (layers := settings.gpu_layers) is None:
            room = settings.model_dump(include={"beside_trainer", "qlora"})
            layers = planned_layers(settings.gguf, **room)
        engine = placed_engine(settings.gguf, settings.context, settings.threads, layers)
    except HabitError as error:
        say(Reply(error=str(error)).model_dump_json())
        return
    say(Reply().model_dump_json())
    for line in sys.stdin.buffer:
        order = Order.model_validate_json(line)
        try:
            reply = Reply(
                generations=tuple(engine.generate(order.generate, lambda: say(""))),
                prepared=bool(order.prepare and engine.prepare(order.prepare, PREPARED_AT_ONCE)),
            )
        except HabitError as error:
            reply = Reply(error=str(error))
        say(reply.model_dump_json())


if __name__ == "__main__":
    main(Settings.model_validate_json(sys.argv[1]))
