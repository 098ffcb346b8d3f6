"""How a command reaches the data: over HTTP to the daemon, or to a core that it opens."""

import asyncio
import json
import os
import secrets
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any, TypeVar
from urllib.parse import quote

import httpx

from habitd.daemon.cli.terminal import note
from habitd.daemon.config.load import SYSTEM_CONFIG, SYSTEM_DATA
from habitd.daemon.config.schema import Config
from habitd.daemon.server.http.requests import Request
from habitd.store.errors import HabitError, InUse, NotFound, Unavailable
from habitd.store.folder import Folder

R = TypeVar("R")


class DaemonClient:
    def __init__(self, http: httpx.AsyncClient, *, to_daemon: bool) -> None:
        self._http, self.to_daemon = http, to_daemon

    @classmethod
    @asynccontextmanager
    async def open(
        cls, url: str, token: str, transport: httpx.AsyncBaseTransport | None = None
    ) -> AsyncIterator["DaemonClient"]:
        headers = {"authorization": f"Bearer {token}", "content-type": "application/json"}
        async with httpx.AsyncClient(
            base_url=url, headers=headers, transport=transport, timeout=None, trust_env=False
        ) as http:
            yield cls(http, to_daemon=transport is None)

    async def send(self, agent: str, route: str, **fields: object) -> Any:
        """Posts to one of an agent's public routes."""
        given = {name: value for name, value in fields.items() if value is not None}
        return await self._post(f"/v1/agents/{quote(agent, safe='')}/{route}", given)

    async def call(self, request: Request[R]) -> R:
        return request.read_reply(await self._post(request.path(), dict(request)))

    async def _post(self, path: str, body: dict[str, object]) -> Any:
        try:
            response = await self._http.post(path, content=json.dumps(body))
        except httpx.TransportError as error:
            raise Unavailable(f"the daemon stopped answering: {error!r}") from None
        if response.is_success:
            return response.json()
        if response.status_code == 500 or "json" not in response.headers.get("content-type", ""):
            raise Unavailable(f"the daemon failed (HTTP {response.status_code}): see its log")
        if path.startswith("/control/") and response.json() == {"error": "Not Found"}:
            raise Unavailable("the running daemon is another version of habitd: restart it")
        kind = {404: NotFound, 503: Unavailable}.get(response.status_code, HabitError)
        raise kind(response.json()["error"])


def daemon_address(folder: Folder) -> tuple[str, str] | None:
    """URL and token of the daemon that holds this folder, once it serves."""
    try:
        address = json.loads(folder.address.read_text())
    except (FileNotFoundError, ValueError):
        return None
    return address["url"], address["token"]


@asynccontextmanager
async def session(config: Config, *, rebuilding: bool = False) -> AsyncIterator[DaemonClient]:
    """A client of the daemon, or else of a core. Waits for another command, or a daemon's start."""
    folder, told = Folder(config.data_dir), False
    async with AsyncExitStack() as stack:
        while True:
            if not folder.in_use():
                with suppress(InUse):  # another process was quicker
                    client = await stack.enter_async_context(
                        _own_core(config, rebuilding=rebuilding)
                    )
                    break
            elif address := daemon_address(folder):
                client = await stack.enter_async_context(DaemonClient.open(*address))
                break
            if not told:
                note(f"Waiting for the other habitd process that is using {folder.root}")
                told = True
            await asyncio.sleep(0.2)
        yield client


@asynccontextmanager
async def _own_core(config: Config, *, rebuilding: bool) -> AsyncIterator[DaemonClient]:
    folder = Folder(config.data_dir)
    fresh = not os.path.lexists(folder.log)
    note(f"{'Starting a new' if fresh else 'Using the'} data folder {folder.root}")
    if fresh and folder.root != SYSTEM_DATA and os.path.lexists(SYSTEM_CONFIG):
        note(f"This is not the installed service's folder: for that, pass --config {SYSTEM_CONFIG}")
    # Slow to import, and not needed to talk to a daemon.
    from habitd.daemon.server.app import Core
    from habitd.daemon.server.http.api import application
    from habitd.daemon.server.http.auth import Access

    token = secrets.token_urlsafe()
    async with Core.open(config, rebuilding=rebuilding) as core:
        transport = httpx.ASGITransport(application(core, Access(token, {})))
        async with DaemonClient.open("http://habitd", token, transport) as client:
            yield client
