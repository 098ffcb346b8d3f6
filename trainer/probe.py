"""`python -m habitd.trainer.probe DEVICE` says where training would run, as one line of JSON."""

import json
import sys

from habitd.daemon.background import private_stdout
from habitd.store.errors import HabitError


def main(wanted: str) -> None:
    say = private_stdout()
    from habitd.trainer.model.student import choose_device, has_bf16  # libraries print on import

    try:
        device = choose_device(wanted)
        say(json.dumps({"device": device.type, "bf16": has_bf16(device)}))
    except HabitError as error:
        say(json.dumps({"error": str(error)}))


if __name__ == "__main__":
    main(sys.argv[1])
