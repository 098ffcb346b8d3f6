"""The policy's process: one JSON line in, one JSON line out. It ends when its input does."""

import json
import sys
from pathlib import Path

from habitd.daemon.agent.policy import Request
from habitd.daemon.child import private_stdout
from habitd.daemon.policy.engine import Engine
from habitd.store.errors import HabitError


def main(gguf: str, context: str, threads: str) -> None:
    say = private_stdout()
    try:
        engine = Engine(Path(gguf), int(context), int(threads))
    except HabitError as error:
        say(json.dumps({"error": str(error)}))
        return
    say("{}")
    for line in sys.stdin.buffer:
        try:
            say(engine.generate(Request.model_validate_json(line)).model_dump_json())
        except HabitError as error:
            say(json.dumps({"error": str(error)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
