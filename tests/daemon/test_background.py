import asyncio
import sys
from contextlib import suppress

import psutil
import pytest

from habitd.daemon.background import BackgroundPauser
from tests.support.driving import eventually

KILLED_WITH_THE_BRAKE_ON = """
import asyncio
from habitd.daemon import brake, child

async def main():
    held = brake.Brake()
    with held.applied():
        held.attach(process := await child.spawn("json.tool"))
        print(process.pid, flush=True)
        await asyncio.sleep(60)

asyncio.run(main())
"""


async def test_time_under_the_brake_does_not_count():
    pauser, outlasted = BackgroundPauser(), False
    with pytest.raises(TimeoutError):
        async with pauser.timeout(0.05):
            with pauser.paused():
                await asyncio.sleep(0.2)
            outlasted = True
            await asyncio.sleep(5)
    assert outlasted


async def test_a_frozen_process_does_not_outlive_a_killed_daemon():
    daemon = await asyncio.create_subprocess_exec(
        sys.executable, "-c", KILLED_WITH_THE_BRAKE_ON, stdout=-1, start_new_session=True
    )
    frozen = psutil.Process(int(await daemon.stdout.readline()))

    def gone():
        with suppress(psutil.NoSuchProcess):
            return frozen.status() == "zombie"
        return True

    await eventually(lambda: frozen.status() == "stopped")
    daemon.kill()
    await daemon.communicate()
    await eventually(gone, seconds=5)
