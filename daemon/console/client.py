"""A client of the HTTP routes, for the command line and the demo."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import quote

import httpx

from habitd.store.errors import HabitError, NotFound, Unavailable
from habitd.store.folder import Folder


class Client:
    def __init__(self, http: httpx.AsyncClient, *, to_daemon: bool) -> None:
        self._http, self.to_daemon = http, to_daemon

    @classmethod
    @asynccontextmanager
    async def open(
        cls, url: str, token: str, transport: httpx.AsyncBaseTransport | None = None
    ) -> AsyncIterator["Client"]:
        headers = {"authorization": f"Bearer {token}", "content-type": "application/json"}
        async with httpx.AsyncClient(
            base_url=url, headers=headers, transport=transport, timeout=None, trust_env=False
        ) as http:
            yield cls(http, to_daemon=transport is None)

    async def send(self, agent: str, route: str, **fields: object) -> Any:
        given = {name: value for name, value in fields.items() if value is not None}
        return await self._post(f"/v1/agents/{quote(agent, safe='')}/{route}", given)

    async def control(self, method: str, **arguments: object) -> Any:
        return await self._post(f"/control/{method}", arguments)

    async def _post(self, path: str, body: dict[str, object]) -> Any:
        try:
            response = await self._http.post(path, content=json.dumps(body))
        except httpx.TransportError as error:
            raise Unavailable(f"the daemon stopped answering: {error!r}") from None
        if response.is_success:
            return response.json()
        if response.status_code == 500 or "json" not in response.headers.get("content-type", ""):
            raise Unavailable(f"the daemon failed (HTTP {response.status_code}): see its log")
        kind = {404: NotFound, 503: Unavailable}.get(response.status_code, HabitError)
        raise kind(response.json()["error"])


def daemon_address(folder: Folder) -> tuple[str, str] | None:
    """URL and token of the daemon that holds this folder, once it serves."""
    try:
        address = json.loads(folder.address.read_text())
    except (FileNotFoundError, ValueError):
        return None
    return address["url"], address["token"]
