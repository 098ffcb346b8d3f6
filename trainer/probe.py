"""`python -m habitd.trainer.probe DEVICE` says where training would run, as one line of JSON."""

import json
import sys

from habitd.daemon.background import private_stdout
from habitd.store.errors import HabitError


def main(wanted: str) -> None:
    say = private_stdout()
    from habitd.trainer.model.device import choose  # libraries print on import
    from habitd.trainer.model.student import has_bf16

    try:
        chosen = choose(wanted)
        found = {"device": chosen.device.type, "bf16": has_bf16(chosen.device)}
        say(json.dumps(found | {"fallback": chosen.fallback}))
    except HabitError as error:
        say(json.dumps({"error": str(error)}))


if __name__ == "__main__":
    main(sys.argv[1])
