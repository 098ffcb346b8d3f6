import json

import numpy as np
import pytest

from habitd.daemon.memory.novelty import MOST_CONFIDENCE, NoveltyDetector
from habitd.daemon.models.embedder import OnnxEmbedder
from habitd.daemon.server.http.chat import ChatIn, complete
from habitd.daemon.tasks.explain import MemoryInspector
from habitd.daemon.tasks.scope import REPLY
from habitd.store.experience import HoldoutFilter
from habitd.store.history import History
from tests.support.driving import ask, grade, review, teach
from tests.support.scripted import Words

ROOMS = ("hall", "kitchen", "attic", "cellar", "garage", "porch", "study", "shed")
STATES = {f"switch {room} lamp {state}": state for room in ROOMS for state in ("on", "off")}
OUTSIDER, ITS_LIKE = "compose sonnets about autumn", "compose sonnets about winter"
ON = {"name": "on", "arguments": {}}


class Leaning(Words):
    """Has cosines from 0.8 to 1 only."""

    width = Words.width + 1

    def embed(self, text):
        return np.append(Words().embed(text), np.float32(2)) / np.float32(5**0.5)


def novel(detector, embedder, examples, text):
    vectors = np.array([*map(embedder.embed, examples)], np.float32).reshape(-1, embedder.width)
    vector = embedder.embed(text)
    return detector.is_novel(text, vector, vectors @ vector, lambda most: vectors[:most])


@pytest.mark.parametrize("embedder", [Words(), Leaning()])
@pytest.mark.parametrize("examples", [[], [*STATES]])
def test_the_verdict_does_not_depend_on_the_range_of_cosines(embedder, examples):
    detector = NoveltyDetector(embedder, ["Obey.", "SwitchLamp"])
    assert novel(detector, embedder, examples, OUTSIDER)
    assert not novel(detector, embedder, examples, "please switch my desk lamp")


@pytest.mark.model
def test_descriptions_alone_judge_only_what_the_embedder_can_compare_with_them():
    embedder = OnnxEmbedder("Xenova/all-MiniLM-L6-v2")
    detector = NoveltyDetector(
        embedder, ["Name the topic of the customer's message.", "billing", "delivery", "returns"]
    )
    assert novel(detector, embedder, [], outsider := "who won the world cup")
    assert not novel(detector, embedder, [], "my parcel never came")
    assert not novel(detector, embedder, [], "Wer hat eigentlich das Endspiel gewonnen?")
    assert not novel(detector, embedder, [], f"{outsider} " * 10)


async def test_an_outsider_is_unsure_until_it_or_its_like_is_taught(open_core, models):
    models.policy.says, models.policy.probability = ["on"], 0.99
    async with open_core(agents={"a": {"output": "label"}}) as core:
        await teach(core, STATES)
        assert not (await ask(core, "switch desk lamp on"))["unsure"]
        result = await ask(core, OUTSIDER)
        assert (result["output"], result["unsure"]) == ("on", True)
        assert result["confidence"] <= MOST_CONFIDENCE
        inspector = MemoryInspector(agent := core.agents["a"], core.reader)
        assert (await inspector.why(result["id"], History(core.reader)))["out_of_scope"]

        await grade(core, result["id"], expected="on")
        assert [(await ask(core, text))["unsure"] for text in (OUTSIDER, ITS_LIKE)] == [False] * 2
        hidden = HoldoutFilter(own=agent.memory.trajectories.about(OUTSIDER).memory.draw)
        assert (await agent.recall(ITS_LIKE, await agent.in_service(), hidden)).out_of_scope


@pytest.mark.parametrize("spec", [{"output": "label", "check_scope": False}, {"output": "text"}])
async def test_other_agents_take_any_input(open_core, models, spec):
    models.policy.says = ["on"]
    async with open_core(agents={"a": spec}) as core:
        await teach(core, STATES)
        assert not (await ask(core, OUTSIDER))["unsure"]


@pytest.fixture
async def home(open_core, models, tmp_path):
    (tools := tmp_path / "tools.json").write_text(json.dumps([{"name": "on"}, {"name": "off"}]))
    models.policy.says = ["on {}"]
    async with open_core(agents={"a": {"output": "tool_call", "tools": tools}}) as core:
        await teach(core, {text: {"name": state} for text, state in STATES.items()})
        yield core


async def say(core, *texts, tools=({"name": "on"}, {"name": "off"}), **options):
    roles = ("user", "assistant", "user")
    messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]
    chat = ChatIn(model="a", messages=messages, tools=[*tools], **options)
    return await complete(core, core.agents["a"], chat, None, may_teach=True)


async def test_a_chat_gets_no_call_for_an_outsider_unless_it_demands_one(home, models):
    declined = await say(home, OUTSIDER)
    assert (declined.calls, declined.outcome.output, declined.marks["unsure"]) == ((), REPLY, True)
    assert not models.policy.requests
    demanded = await say(home, OUTSIDER, tool_choice="required")
    assert (demanded.calls[0].tool, demanded.marks["unsure"]) == ("on", True)


@pytest.mark.parametrize("reward", [0, 1])
async def test_a_plain_reply_takes_a_grade_and_a_correction(home, reward):
    await grade(home, (await say(home, OUTSIDER)).id, reward=reward)
    await review(home)
    assert (await ask(home, OUTSIDER))["output"] == ON
    again = await say(home, OUTSIDER)
    assert (again.outcome.output == REPLY) == bool(reward)  # a rejected reply is not repeated
    await grade(home, again.id, expected=ON)
    await review(home)
    assert (await say(home, ITS_LIKE)).calls[0].tool == "on"


async def test_a_chat_may_explain_a_message(home):
    assert (await say(home, "switch lamp on", "Which one?", "upstairs")).calls
    assert (await say(home, "switch hall lamp on", "Done.", "again")).calls
    poet = {"name": "poet", "description": "Will compose sonnets."}
    assert (await say(home, OUTSIDER, tools=[{"name": "on"}, poet])).calls
    assert not (await say(home, OUTSIDER, tools=[{"name": "on"}, {"name": "mow"}])).calls
