"""A multi-step agent on a real MCP server."""

import socket
import subprocess
import sys
from pathlib import Path

import pytest

from habitd.daemon.agent.payloads import TaskIn
from habitd.daemon.cli.demo.story import free_port
from habitd.daemon.config.schema import Config, ToolboxSpec
from habitd.daemon.evaluation.evaluator import Evaluator
from habitd.daemon.server.app import Core
from habitd.daemon.server.http import requests
from habitd.daemon.server.http.control import Control
from habitd.daemon.tools.mcp import McpToolbox
from habitd.store.errors import HabitError
from habitd.store.experience import split_hash
from habitd.store.records import Call
from habitd.store.verify import verify
from tests.support.driving import ask, eventually, grade, memories, review

SERVER = Path(__file__).parents[2] / "support" / "mcp_shop.py"
ODD_SERVER = SERVER.with_name("mcp_odd.py")


def call(tool, item):
    return f'CALL {tool} {{"item": "{item}"}}'


@pytest.fixture
def orders_file(tmp_path):
    (tmp_path / "orders").touch()
    return tmp_path / "orders"


@pytest.fixture
def sections(orders_file):
    def sections(box=None, **agent):
        command = {"command": [sys.executable, str(SERVER), str(orders_file)]}
        return {
            "toolboxes": {"shop": (box or command) | {"safe": ["stock"]}},
            "agents": {
                "a": {"max_steps": 4, "execute": ["shop"], "max_prompt_tokens": 2000} | agent
            },
        }

    return sections


@pytest.fixture
def turns(models):
    """Sets what the model says at each of its next turns."""

    def turns(*texts):
        left = iter(texts)
        models.policy.script = lambda _: [next(left, texts[-1])]

    return turns


def steps(core, id):
    return [(step.call.tool, step.result, step.failed) for step in core.reader.task("a", id).steps]


async def test_it_reads_errors_outlives_the_servers_crash_and_logs_each_step(
    open_core, sections, turns, models
):
    turns(call("stock", "bolt"), call("stock", "crash"), call("stock", "bolts"), "417 bolts")
    async with open_core(**sections()) as core:
        assert (await ask(core, "how many bolts", id="1"))["output"] == "417 bolts"
        assert [failed for _, _, failed in steps(core, "1")] == [True, True, False]
    assert "there is no item bolt" in models.policy.last_prompt
    assert "user:Result of stock: 417</s>" in models.policy.last_prompt
    assert "call" not in models.policy.requests[-1].grammar  # its steps had run out
    assert verify(core.folder).problems == []


async def test_over_http_and_on_its_last_listing_while_it_is_down(
    open_core, sections, turns, orders_file
):
    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    port = free_port()
    config = sections({"url": f"http://127.0.0.1:{port}/mcp"})
    with pytest.raises(HabitError, match="toolbox shop cannot be reached"):
        async with open_core(**config):
            pass
    with subprocess.Popen([sys.executable, SERVER, orders_file, str(port)]) as server:
        try:
            await eventually(listening)
            turns(call("stock", "nuts"), "3")
            async with open_core(**config) as core:
                await ask(core, "how many nuts", id="1")
                assert steps(core, "1") == [("stock", "3", False)]
        finally:
            server.kill()
    turns(call("order", "nuts"), "it is down")
    async with open_core(**config) as core:
        assert (await ask(core, "order nuts", id="2"))["output"] == "it is down"
        assert "cannot be reached" in core.warnings()[0]


async def test_a_side_effect_needs_an_id_and_a_live_task_and_happens_once(
    open_core, sections, turns, orders_file
):
    async with open_core(**sections()) as core:
        with pytest.raises(HabitError, match="`id` is missing"):
            await ask(core, "order bolts")
        turns(call("order", "bolts"), call("order", "bolts"), "done")
        assert await ask(core, "order bolts", id="1") == await ask(core, "order bolts", id="1")
        assert orders_file.read_text() == "bolts\n"

        control, row = Control(core, list), {"input": "order nuts", "expected": "done"}
        turns(call("order", "nuts"), "done")
        await control.call(requests.Evaluate(agent="a", rows=[row], arm="served"))
        turns(call("order", "nuts"), "done")
        await control.call(requests.Learn(agent="a", row=row, reveal=True))
        assert orders_file.read_text() == "bolts\n"
        assert await memories(core) == []  # or it would learn to say so, and do nothing

        await grade(core, "1", reward=1)
        turns(call("order", "bolts"), "done")
        await ask(core, "order bolts", id="2")  # a memory of the answer orders nothing
        assert orders_file.read_text() == "bolts\n" * 2


async def test_the_gate_plays_side_effects_back_and_wants_them_asked_for(
    open_core, sections, turns, orders_file
):
    held_out = next(text for n in range(99) if split_hash(text := f"order bolts {n}") < 0.15)
    turns(call("order", "bolts"), "done")
    async with open_core(**sections()) as core:
        await grade(core, (await ask(core, held_out, id="1"))["id"], reward=1)
        agent = core.agents["a"]
        for first, right in [
            (call("order", "bolts"), True),
            (call("order", "nuts"), False),
            ("done", False),
        ]:
            turns(first, "done")
            evaluator = Evaluator(agent, await agent.memory.current(), core.runtime.background)
            [trial] = await evaluator.run(await agent.deployment(None), evaluator.tasks)
            assert trial.right == right
    assert orders_file.read_text() == "bolts\n"


async def test_a_side_effect_is_not_repeated_after_a_stop_or_a_time_out(
    open_core, sections, turns, orders_file
):
    turns(call("order", "slow"))
    async with open_core(**sections()) as core:
        await core.intake.task(core.agents["a"], TaskIn(id="1", input="order")).durable
        await eventually(orders_file.read_text)
    async with open_core(**sections(max_seconds=2)) as core:
        for id, orders in [("1", 1), ("2", 2)]:
            assert "check whether it took effect" in (await ask(core, "order", id=id))["error"]
            assert orders_file.read_text() == "slow\n" * orders


async def test_a_success_gives_a_skill_and_a_tool_that_the_agent_can_call(
    open_core, sections, turns, models, orders_file
):
    turns(call("stock", "bolts"), call("order", "bolts"), "done")
    async with open_core(**sections()) as core:
        await grade(core, (await ask(core, "check and order bolts", id="1"))["id"], reward=1)
        await review(core)
        [skill], [tool] = await memories(core, "skill"), await memories(core, "tool")
        assert "call stock, then call order, then answer" in skill["text"]

        turns(call(tool["id"], "nuts"), "done")
        await ask(core, "check and order nuts", id="2")
        assert f"Tool {tool['id']}(item): stock" in models.policy.last_prompt
        assert steps(core, "2") == [("stock", "3", False), ("order", "ordered", False)]
    assert orders_file.read_text() == "bolts\nnuts\n"
    async with open_core(**sections(execute=["shop.stock"])) as core:
        assert {entry["state"] for entry in await memories(core)} == {"stale"}


@pytest.mark.parametrize(
    ("agent", "cause"),
    [
        ({"execute": ["shop.stok"]}, 'did you mean "stock"'),
        ({"max_prompt_tokens": 100}, "raise max_prompt_tokens"),
    ],
)
async def test_tools_that_cannot_be_offered_are_named(open_core, sections, agent, cause):
    with pytest.raises(HabitError, match=cause):
        async with open_core(**sections(**agent)):
            pass


async def test_a_servers_odd_tools_cost_no_other(open_core, sections, turns):
    turns(call("rooted", "bolts"), "done")
    box = {"command": [sys.executable, str(ODD_SERVER)], "safe": True}
    async with open_core(**sections() | {"toolboxes": {"shop": box}}) as core:
        assert [tool.name for tool in core.agents["a"].actions.calls.tools] == ["stock", "rooted"]
        await ask(core, "bolts", id="1")
        assert steps(core, "1") == [("rooted", '"done"', False)]


async def test_each_kind_of_content_is_read(tmp_path):
    def text(text):
        return {"type": "text", "text": text}

    def resource(**fields):
        return {"type": "resource", "resource": {"uri": "file:///a"} | fields}

    box = McpToolbox("odd", ToolboxSpec(command=[sys.executable, str(ODD_SERVER)]))
    await box.open(tmp_path / "listing.json")
    try:
        for content, structured, expected in [
            ([text("Found:"), resource(text="417 bolts")], None, "Found:\n417 bolts"),
            ([resource(blob="NDE3", mimeType="text/csv")], None, "417"),
            ([resource(blob="NDE3", mimeType="image/png")], None, "(resource file:///a)"),
            ([{"type": "resource_link", "name": "a", "uri": "file:///a"}], None, "a: file:///a"),
            ([{"type": "image", "data": "", "mimeType": "image/png"}], None, "(image)"),
            ([], {"bolts": 417}, '{"bolts": 417}'),
            ([text("Found one.")], {"bolts": 417}, 'Found one.\n{"bolts": 417}'),
            ([text("417")], {"result": 417}, "417"),
        ]:
            result = {"content": content} | (
                {"structuredContent": structured} if structured else {}
            )
            assert await box.call(Call(tool="stock", arguments=result)) == expected
    finally:
        await box.close()


@pytest.mark.model
async def test_the_default_model_calls_a_tool_and_reads_its_result(sections, tmp_path):
    table = sections(execute=["shop.stock"], max_output_tokens=40) | {"data_dir": tmp_path / "data"}
    async with Core.open(Config.model_validate(table)) as core:
        assert "417" in (await ask(core, "How many bolts are in stock?"))["output"]
