"""A real llama-server as the policy."""

import json
import os
import shutil
import subprocess
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

import httpx
import pytest

from habitd.daemon.cli.demo.story import free_port
from habitd.daemon.config.schema import Config
from habitd.daemon.learning.jobs import TrainJob, pending_gate
from habitd.daemon.models import download
from habitd.daemon.models.base import Prompt, Request, Shape, final
from habitd.daemon.server.app import Core
from habitd.store.records import ToolSpec
from tests.support.driving import ask, eventually, grade, run, teach
from tests.support.tiny import SMALL_MODEL

pytestmark = pytest.mark.model
PEERS = Path(__file__).parents[3] / ".peers" / "llama" / "bin"


@pytest.fixture
def served(tmp_path):
    """Opens a core, and a way to run its server."""
    program = shutil.which("llama-server", path=f"{PEERS}:{os.environ['PATH']}")
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("run `make .peers/llama`")
    url = f"http://127.0.0.1:{(port := free_port())}"

    def is_up():
        try:
            return httpx.get(f"{url}/health", trust_env=False).is_success
        except httpx.TransportError:
            return False

    @asynccontextmanager
    async def server(*more):
        command = [program, "-m", download.quantized(SMALL_MODEL), "--host", "127.0.0.1"]
        command += ["--port", port, "-t", 1, "-c", 2048, *more]
        with subprocess.Popen([*map(str, command)], stderr=subprocess.DEVNULL) as process:
            try:
                await eventually(is_up, 120)
                yield
            finally:
                process.kill()

    def core(agents, **remote):
        remote |= {"url": f"{url}/v1", "model": "small", "server": "llama-server"}
        table = {"data_dir": tmp_path / "data", "model": {"base": SMALL_MODEL}, "remote": remote}
        table["train"] = {"passes": 1, "distill_share": 0, "learning_rate": 2e-3}
        return Core.open(Config.model_validate(table | {"agents": agents}))

    return core, server


async def test_memory_steers_it_and_its_grammar_holds_it(served, tmp_path):
    colour = {"properties": {"colour": {"type": "string"}}}
    tools = [{"name": "paint", "parameters": colour}, {"name": "sing"}]
    (tmp_path / "tools.json").write_text(json.dumps(tools))
    labels = ['say "yes"', "say ñ\\o"]
    agents = {
        "label": {"output": "label", "labels": labels},
        "tool": {"output": "tool_call", "tools": tmp_path / "tools.json"},
    }
    open_core, server = served
    async with server(), open_core(agents) as core:
        await core.warm_up()
        first = await ask(core, "what is the weather?", "label")
        assert first["output"] in labels and first["confidence"] != 0.5
        [other] = set(labels) - {first["output"]}
        await grade(core, first["id"], "label", expected=other)
        assert (await ask(core, "how is the weather?", "label"))["output"] == other

        calls = {c: {"name": "paint", "arguments": {"colour": c}} for c in ("red", "blue", "pink")}
        await teach(core, {f"paint it {c}": call for c, call in calls.items()}, "tool")
        painted = (await ask(core, "paint it green", "tool"))["output"]
        assert painted == {"name": "paint", "arguments": {"colour": "green"}}


async def test_a_call_and_a_schema_are_enforced_with_no_example(served):
    open_core, server = served
    schema = {"type": "object", "properties": {"on": {"type": "boolean"}}, "required": ["on"]}
    schema["additionalProperties"] = False
    prompt = Prompt("Be brief.", (), "Turn on the lamp.")
    request = Request(agent="a", prompt=prompt, start="", rules="", max_tokens=24)
    lamp = Shape(tools=[ToolSpec(name="home.lamp", parameters=schema)], must_call=True)
    async with server(), open_core({"a": {}}) as core:
        for shape, opening in [(lamp, "home.lamp "), (Shape(json_schema=schema), "")]:
            text = (await final(core.runtime.policy.generate(replace(request, shape=shape)))).text
            assert text.startswith(opening)
            assert json.loads(text.removeprefix(opening)) in ({"on": True}, {"on": False})


async def test_it_streams_the_answer_that_it_would_give_whole(served):
    open_core, server = served
    prompt = Prompt("Be brief.", (), "Name three colours.")
    request = Request(agent="a", prompt=prompt, start="", rules="", max_tokens=64)
    async with server("--no-cache-prompt"), open_core({"a": {}}) as core:
        policy = core.runtime.policy
        whole = await final(policy.generate(request))
        *deltas, streamed = [one async for one in policy.generate(replace(request, stream=True))]
    assert len(deltas) > 1
    assert "".join(delta.text for delta in deltas).strip() == streamed.text
    assert (streamed.text, streamed.stop) == (whole.text, whole.stop)
    # Only the whole reply has the server's own count.
    assert streamed.usage.total == pytest.approx(whole.usage.total, rel=0.5)
    # The server's stream leaves out the stop token's probability.
    assert 0.99 * whole.probability <= streamed.probability < 0.1


async def test_an_adapter_is_trained_here_and_gated_and_served_there(served):
    open_core, server = served
    agents = {"a": {"memories": 0, "write": False, "max_output_tokens": 6, "shortcuts": False}}
    async with open_core(agents, adapters=True) as core:
        agent = core.agents["a"]
        await teach(core, {f"question {n}?": "zorp" for n in range(40)})
        async with server():
            await core.scheduler.start(agent, TrainJob())
        assert f"`--lora {agent.adapters.gguf('v1')}`" in core.scheduler.states["a"].error

        async with server("--lora", agent.adapters.gguf("v1")):
            assert (await run(core, await pending_gate(core.reader, agent))).promoted
            assert (await ask(core, "question 98?"))["output"] == "zorp"
            await core.scheduler.roll_back(agent)
            assert (await ask(core, "question 99?"))["output"] != "zorp"
