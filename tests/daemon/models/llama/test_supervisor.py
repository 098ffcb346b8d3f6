"""The real worker, on random weights: only the grammar keeps its output in form."""

import asyncio
import json
import signal

import psutil
import pytest

from habitd.daemon.agent.prompt import Prompter
from habitd.daemon.background import BackgroundPauser
from habitd.daemon.config.agent import AgentSpec
from habitd.daemon.models.base import LogitBias
from habitd.daemon.models.llama.supervisor import Supervisor
from habitd.daemon.models.llama.worker import WorkerSettings
from habitd.store.errors import HabitError, Unavailable
from tests.support.driving import eventually

pytestmark = pytest.mark.model

LABELS = ("light", "light_on", 'say "hi"\\', "退款", "a|b /c/")


@pytest.fixture
def labelling(chat):
    return Prompter("a", AgentSpec(output="label", labels=LABELS), chat).request("hello", (), ())


@pytest.fixture
async def policy(gguf):
    policy = Supervisor(WorkerSettings(gguf=gguf, context=512, threads=1), timeout=3)
    yield policy
    await policy.close()


async def test_the_vote_can_bring_out_each_label(policy, chat, labelling):
    for label in LABELS:
        vote = (LogitBias(opening=chat.completion(label), bonus=100),)
        generation = await policy.generate(labelling.model_copy(update={"favours": vote}))
        assert chat.read(generation.tokens) == label


async def test_no_tool_or_argument_is_invented(policy, chat, tmp_path):
    parameters = {
        "properties": {"room": {"enum": ["hall", "attic"]}, "on": {"type": "boolean"}},
        "required": ["room"],
    }
    tools = [{"name": f"tool_{n}", "parameters": parameters} for n in (1, 2, 10)] + [
        {"name": "stop"}
    ]
    (tmp_path / "tools.json").write_text(json.dumps(tools))
    prompter = Prompter("a", AgentSpec(output="tool_call", tools=tmp_path / "tools.json"), chat)
    names = set()
    for seed in range(20):
        request = prompter.request(f"task {seed}", (), ()).model_copy(update={"seed": seed})
        text = chat.read((await policy.generate(request)).tokens)
        names.add(prompter.format.check(prompter.format.read(text))["name"])
    assert len(names) > 1
    for name in ("tool_1", "tool_10", "stop"):
        votes = tuple(LogitBias(opening=opening, bonus=100) for opening in prompter.openings(name))
        generation = await policy.generate(request.model_copy(update={"favours": votes}))
        assert chat.read(generation.tokens).split()[0] == name


@pytest.mark.parametrize("fault", [signal.SIGSEGV, signal.SIGSTOP])
async def test_a_crash_or_a_hang_costs_one_retry(policy, labelling, fault):
    before = await policy.generate(labelling)
    worker = policy.process
    worker.send_signal(fault)
    assert (await policy.generate(labelling)).tokens == before.tokens
    assert worker.returncode is not None
    assert policy.problem is None


async def test_a_bad_request_costs_the_rest_of_its_batch_nothing(policy, labelling):
    broken = labelling.model_copy(update={"grammar": "start: ("})
    asked = map(policy.generate, (labelling, broken, labelling))
    first, second, third = await asyncio.gather(*asked, return_exceptions=True)
    assert isinstance(second, HabitError)
    assert first.tokens == third.tokens


async def test_a_frozen_background_worker_does_not_time_out_and_leaves_when_idle(
    gguf, labelling, monkeypatch
):
    monkeypatch.setattr("habitd.daemon.models.llama.supervisor.LINGER_SECONDS", 0.5)
    pauser = BackgroundPauser()
    background = Supervisor(WorkerSettings(gguf=gguf, context=512, threads=1), 3, pauser)
    try:
        before, worker = await background.generate(labelling), background.process
        with pauser.paused():
            frozen = asyncio.create_task(background.generate(labelling))
            await asyncio.sleep(3.5)
            assert psutil.Process(worker.pid).status() == "stopped"
        assert (await frozen).tokens == before.tokens
        assert background.process is worker
        await eventually(lambda: worker.returncode is not None)
        assert (await background.generate(labelling)).tokens == before.tokens
    finally:
        await background.close()


async def test_a_broken_grammar_is_an_error_and_not_a_crash(policy, labelling):
    with pytest.raises(HabitError, match="grammar"):
        await policy.generate(labelling.model_copy(update={"grammar": "start: ("}))
    assert policy.process.returncode is None


async def test_a_truncated_model_is_named(gguf, labelling, tmp_path):
    (cut := tmp_path / "cut.gguf").write_bytes(gguf.read_bytes()[:-5000])
    with pytest.raises(Unavailable, match="not a complete GGUF"):
        await Supervisor(WorkerSettings(gguf=cut, context=512, threads=1), timeout=3).prepare(
            labelling
        )
