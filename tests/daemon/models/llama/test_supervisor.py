"""The real worker, on random weights: only the grammar keeps its output in form."""

import asyncio
import json
import signal
from dataclasses import replace

import psutil
import pytest

from habitd.daemon.agent.prompt import PromptContext, Prompter
from habitd.daemon.background import BackgroundPauser
from habitd.daemon.config.agent import AgentSpec
from habitd.daemon.memory.recall import Recall
from habitd.daemon.models.base import Bias, Delta, Prompt, Request, StopReason, final
from habitd.daemon.models.llama.supervisor import Supervisor
from habitd.daemon.models.llama.worker import WorkerSettings
from habitd.daemon.models.local import LocalPolicy, encode
from habitd.daemon.models.runtime import Foreground
from habitd.store.errors import HabitError, Unavailable
from tests.support.driving import eventually

pytestmark = pytest.mark.model

LABELS = ("light", "light_on", 'say "hi"\\', "退款", "a|b /c/")


def asking(prompter, text):
    return prompter.request(PromptContext(Recall.of_nothing(text)))


def streaming(pattern, max_tokens=60, question="Go on."):
    prompt = Prompt("Tell a story.", (), question)
    return Request(
        agent="a", prompt=prompt, start=pattern, rules="", max_tokens=max_tokens, stream=True
    )


async def streamed(policy, request):
    """The deltas' texts, and the completion that must come after them."""
    *deltas, completion = [piece async for piece in policy.generate(request)]
    assert all(isinstance(delta, Delta) and delta.text for delta in deltas)
    return [delta.text for delta in deltas], completion


async def answer(policy, request):
    return (await final(policy.generate(request))).text


@pytest.fixture
def labelling(template):
    return asking(Prompter("a", AgentSpec(output="label", labels=LABELS), template), "hello")


@pytest.fixture
def timeout():
    """Long, since a new worker's first answer takes seconds on a busy machine."""
    return 60


@pytest.fixture
async def supervisor(gguf, timeout):
    supervisor = Supervisor(WorkerSettings(gguf=gguf, context=512, threads=1), timeout)
    yield supervisor
    await supervisor.close()


@pytest.fixture
def policy(supervisor, template):
    return LocalPolicy(supervisor, template)


async def test_the_vote_can_bring_out_each_label(policy, labelling):
    for label in LABELS:
        vote = (Bias(label, 100, whole=True),)
        assert await answer(policy, replace(labelling, biases=vote)) == label


async def test_no_tool_or_argument_is_invented(supervisor, policy, template, tmp_path):
    parameters = {
        "properties": {"room": {"enum": ["hall", "attic"]}, "on": {"type": "boolean"}},
        "required": ["room"],
    }
    tools = [{"name": f"tool_{n}", "parameters": parameters} for n in (1, 2, 10)]
    (tmp_path / "tools.json").write_text(json.dumps([*tools, {"name": "stop"}]))
    prompter = Prompter("a", AgentSpec(output="tool_call", tools=tmp_path / "tools.json"), template)
    format, names = prompter.format, set()
    for seed in range(20):
        request = asking(prompter, f"task {seed}")
        sampled = encode(template, request).model_copy(update={"seed": seed})
        [generation] = [piece async for piece in supervisor.generate(sampled)]
        said = format.check(format.read(template.read(generation.tokens)))
        names |= {call.tool for call in said.calls}
    assert len(names) > 1
    for name in ("tool_1", "tool_10", "stop"):
        votes = tuple(Bias(name + more, 100) for more in format.after_choice)
        assert (await answer(policy, replace(request, biases=votes))).split()[0] == name


@pytest.mark.parametrize(("fault", "timeout"), [(signal.SIGSEGV, 60), (signal.SIGSTOP, 6)])
async def test_a_crash_or_a_hang_costs_one_retry(supervisor, policy, labelling, fault):
    before = await answer(policy, labelling)
    worker = supervisor.process
    worker.send_signal(fault)
    assert await answer(policy, labelling) == before
    assert worker.returncode is not None
    assert policy.problem is None


async def test_a_bad_request_costs_the_rest_of_its_batch_nothing(policy, labelling):
    asked = (answer(policy, one) for one in (labelling, replace(labelling, start="("), labelling))
    first, second, third = await asyncio.gather(*asked, return_exceptions=True)
    assert isinstance(second, HabitError)
    assert first == third and first in LABELS


async def test_a_frozen_background_worker_does_not_time_out_and_leaves_when_idle(
    gguf, template, labelling, monkeypatch
):
    monkeypatch.setattr("habitd.daemon.models.llama.supervisor.IDLE_SECONDS", 0.5)
    pauser = BackgroundPauser()
    background = Supervisor(WorkerSettings(gguf=gguf, context=512, threads=1), 60, pauser)
    policy = LocalPolicy(background, template)
    try:
        before, worker = await answer(policy, labelling), background.process
        background._timeout = 3
        with pauser.paused():
            frozen = asyncio.create_task(answer(policy, labelling))
            await asyncio.sleep(3.5)
            assert psutil.Process(worker.pid).status() == "stopped"
        assert await frozen == before
        assert background.process is worker
        background._timeout = 60
        await eventually(lambda: worker.returncode is not None)
        assert await answer(policy, labelling) == before
    finally:
        await background.close()


async def test_a_broken_grammar_is_an_error_and_not_a_crash(supervisor, policy, labelling):
    with pytest.raises(HabitError, match="grammar"):
        await answer(policy, replace(labelling, start="("))
    assert supervisor.process.returncode is None


async def test_a_truncated_model_is_named(gguf, template, labelling, tmp_path):
    (cut := tmp_path / "cut.gguf").write_bytes(gguf.read_bytes()[:-5000])
    supervisor = Supervisor(WorkerSettings(gguf=cut, context=512, threads=1), timeout=3)
    with pytest.raises(Unavailable, match="not a complete GGUF"):
        await supervisor.prepare(encode(template, labelling))


async def test_deltas_add_up_to_the_completion_in_whole_characters(policy):
    for pattern, stop in [
        ("/[a-z ]{40}/", StopReason.DONE),
        ("/[a-z ]{2000}/", StopReason.LENGTH),
        ("/[退款🙂🦊]{8}/", StopReason.DONE),  # each takes several tokens
    ]:
        texts, completion = await streamed(policy, request := streaming(pattern))
        assert len(texts) > 1 and "\ufffd" not in completion.text
        assert ("".join(texts), completion.stop) == (completion.text, stop)
        silent, same = await streamed(policy, replace(request, stream=False))
        assert (silent, same.text) == ([], completion.text)

    texts, completion = await streamed(policy, streaming('"all forced"'))
    assert "".join(texts) == completion.text == "all forced"


async def test_each_request_of_a_batch_gets_its_own_deltas(policy):
    requests = [streaming(f"/[{letters}]{{30}}/") for letters in ("a-h", "i-p", "q-z")]
    requests[1] = replace(requests[1], stream=False)
    results = await asyncio.gather(*(streamed(policy, one) for one in requests))
    for request, (texts, completion) in zip(requests, results, strict=True):
        assert "".join(texts) == (completion.text if request.stream else "")


async def test_no_delta_comes_twice_after_a_crash(supervisor, policy):
    pieces = policy.generate(streaming("/[a-z ]+/ /[A-Z]{900}/", max_tokens=400))
    first, worker = await anext(pieces), supervisor.process
    worker.kill()
    *deltas, completion = [piece async for piece in pieces]
    assert supervisor.process is not worker  # so the first delta came while it was decoding
    assert "".join(delta.text for delta in (first, *deltas)) == completion.text


@pytest.mark.parametrize("closes", [True, False])
async def test_a_reader_that_stops_early_ends_the_pause_and_harms_no_other(
    supervisor, policy, labelling, closes
):
    live = Foreground(policy, pauser := BackgroundPauser())
    before, worker = await answer(live, labelling), supervisor.process
    pieces = live.generate(streaming("/[a-z ]{2000}/", max_tokens=100))
    assert isinstance(await anext(pieces), Delta)
    resumed = asyncio.create_task(pauser.resumed())
    await asyncio.sleep(0)
    assert not resumed.done()
    if closes:
        await pieces.aclose()
    del pieces
    await asyncio.wait_for(resumed, 5)
    assert await answer(live, labelling) == before
    assert (supervisor.process, live.problem) == (worker, None)
