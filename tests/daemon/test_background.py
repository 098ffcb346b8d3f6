import asyncio
import signal
import sys
from contextlib import suppress

import psutil
import pytest

from habitd.daemon import background
from habitd.daemon.background import BackgroundPauser, kill
from tests.support.driving import eventually

KILLED_DURING_A_PAUSE = """
import asyncio
from habitd.daemon import background

async def main():
    pauser = background.BackgroundPauser()
    with pauser.paused():
        pauser.attach(process := await background.spawn("json.tool"))
        print(process.pid, flush=True)
        await asyncio.sleep(60)

asyncio.run(main())
"""
READS_ON_A_SIGNAL = """
import signal, sys

signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
print(flush=True)
signal.sigwait([signal.SIGUSR1])
sys.stdin.buffer.read()
"""


async def test_a_time_out_does_not_count_pauses():
    pauser, outlasted = BackgroundPauser(), False
    with pytest.raises(TimeoutError):
        async with pauser.timeout(0.05):
            with pauser.paused():
                await asyncio.sleep(0.2)
            outlasted = True
            await asyncio.sleep(5)
    assert outlasted


async def test_pauses_do_not_pile_up_for_a_child_that_does_not_read_and_none_is_lost():
    child = await asyncio.create_subprocess_exec(
        sys.executable, "-c", READS_ON_A_SIGNAL, stdin=-1, stdout=-1
    )
    pauser, reports, waiting = BackgroundPauser(), [], child.stdin.transport.get_write_buffer_size

    def report(seconds):
        reports.append(seconds)
        child.stdin.write(bytes(1000))

    try:
        await child.stdout.readline()
        pauser.attach(child, report)
        for _ in range(2000):
            with pauser.paused():
                pass
        with pauser.paused():
            await asyncio.sleep(0.2)
        assert 0 < waiting() <= 1000
        before = len(reports)
        child.send_signal(signal.SIGUSR1)
        await eventually(lambda: reports[before:])
        assert reports[before] >= 0.2
    finally:
        await kill(child)


async def test_a_frozen_process_does_not_outlive_a_killed_daemon():
    daemon = await asyncio.create_subprocess_exec(
        sys.executable, "-c", KILLED_DURING_A_PAUSE, stdout=-1, start_new_session=True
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


async def test_a_deadline_does_not_count_pauses():
    pauser = BackgroundPauser()
    deadline = pauser.deadline(5)
    with pauser.paused():
        left = deadline.left
        await asyncio.sleep(0.05)
        assert deadline.left == left
    await asyncio.sleep(0.05)
    assert deadline.left < left - 0.04


async def test_tasks_that_never_let_up_leave_a_child_its_share(monkeypatch):
    monkeypatch.setattr(background, "PATIENCE", 0.02)
    pauser = BackgroundPauser()
    pauser.attach(child := await background.spawn("json.tool"))
    start = pauser.clock()

    async def tasks():
        for _ in range(20):
            await pauser.give_turn()
            with pauser.paused():
                await asyncio.sleep(0.05)

    try:  # two agents, whose pauses overlap
        await asyncio.gather(tasks(), tasks())
    finally:
        await kill(child)
    assert pauser.clock() - start > 0.15


async def test_with_no_background_work_no_task_waits(monkeypatch):
    monkeypatch.setattr(background, "PATIENCE", 0)
    with (pauser := BackgroundPauser()).paused():
        await asyncio.sleep(0.01)
        await asyncio.wait_for(pauser.give_turn(), 5)
