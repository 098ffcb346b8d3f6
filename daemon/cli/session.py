"""How a command reaches the data: through the daemon, or by opening the core itself."""

import asyncio
import os
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx

from habitd.daemon.config import SYSTEM_CONFIG, SYSTEM_DATA, Config
from habitd.daemon.console.client import Client, daemon_address
from habitd.daemon.console.terminal import note
from habitd.store.errors import Conflict
from habitd.store.folder import Folder

PATIENCE = 60  # seconds to wait for a daemon that is starting, or for another command


@asynccontextmanager
async def session(config: Config, *, mending: bool) -> AsyncIterator[Client]:
    folder, start, told = Folder(config.data_dir), time.monotonic(), False
    fresh = not os.path.lexists(folder.log)
    while folder.in_use():
        if address := daemon_address(folder):
            async with Client.open(*address) as client:
                yield client
            return
        if time.monotonic() - start > PATIENCE:
            raise Conflict(f"another habitd process is using {folder.root}, and does not serve")
        if not told:
            note(f"Waiting for the other habitd process that is using {folder.root}")
            told = True
        await asyncio.sleep(0.2)

    note(f"{'Starting a new' if fresh else 'Using the'} data folder {folder.root}")
    if fresh and folder.root != SYSTEM_DATA and os.path.lexists(SYSTEM_CONFIG):
        note(f"This is not the installed service's folder: for that, pass --config {SYSTEM_CONFIG}")
    # Slow to import, and not needed to talk to a daemon.
    from habitd.daemon.core import Core
    from habitd.daemon.transport.access import Access
    from habitd.daemon.transport.http import application

    token = secrets.token_urlsafe()
    async with Core.open(config, mending=mending) as core:
        transport = httpx.ASGITransport(application(core, Access(token, {})))
        async with Client.open("http://habitd", token, transport) as client:
            yield client
