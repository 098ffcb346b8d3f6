"""`python -m habitd.trainer.probe DEVICE` says where training would run, as one line of JSON."""

import json
import sys

from habitd.daemon.background import private_stdout
from habitd.store.errors import HabitError


def main(wanted: str) -> None:
    say = private_stdout()
    from habitd.trainer.student import (
        choose_device,  # libraries print as they load
        has_bf16,
    )

    try:
        device = choose_device(wanted)
        say(json.dumps({"device": device.type, "bf16": has_bf16(device)}))
    except HabitError as error:
        say(json.dumps({"error": str(error)}))


if __name__ == "__main__":
    main(sys.argv[1])
