from contextlib import asynccontextmanager

import httpx
import pytest

from habitd.daemon.cli.demo.story import free_port
from habitd.daemon.server.serve import serving


@pytest.fixture
def daemon(open_core):
    @asynccontextmanager
    async def daemon(**sections):
        async with (
            open_core(**{"mqtt": {"port": free_port()}} | sections) as core,
            serving(core) as url,
            httpx.AsyncClient(base_url=url, trust_env=False, timeout=60) as http,
        ):
            yield core, http

    return daemon
