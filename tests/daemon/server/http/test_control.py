import inspect
import subprocess
import sys

import httpx
import pytest

from habitd.daemon.server.http import requests
from habitd.daemon.server.http.api import application
from habitd.daemon.server.http.auth import Access
from habitd.daemon.server.http.control import HANDLERS


def test_each_request_has_a_handler_that_takes_it():
    declared = {
        kind
        for _, kind in inspect.getmembers(requests, inspect.isclass)
        if issubclass(kind, requests.Request) and "[" not in kind.__name__
    }
    assert HANDLERS.keys() == declared - {requests.Request, requests.AgentRequest}
    for kind, handler in HANDLERS.items():
        assert handler.__annotations__["asked"] is kind


@pytest.mark.parametrize(
    ("kind", "body", "cause"),
    [
        (requests.Why, {"agent": "a"}, "`id` is missing"),
        (requests.Why, {"agent": "a", "id": "1", "task": "1"}, "unknown field `task`"),
        (requests.Why, [], "expected a JSON object with agent, id"),
        (requests.Train, {"agent": "a", "minutes": 0}, "`minutes` should be greater than 0"),
    ],
)
async def test_bad_arguments_are_named(core, kind, body, cause):
    transport = httpx.ASGITransport(application(core, Access("token", {})))
    async with httpx.AsyncClient(base_url="http://habitd", transport=transport) as http:
        reply = await http.post(kind.path(), json=body, headers={"authorization": "Bearer token"})
    assert reply.status_code == 400
    assert cause in reply.json()["error"]


def test_the_command_line_starts_without_the_core():
    code = "import sys, habitd.daemon.cli.app; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"habitd.daemon.server.app", "starlette", "llama_cpp", "lancedb"} & {*loaded}
