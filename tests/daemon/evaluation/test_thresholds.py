from dataclasses import dataclass, replace

import pytest

from habitd.daemon.agent.router import answer
from habitd.daemon.agent.routes import Exact, FullPrompt, Outcome
from habitd.daemon.evaluation.calibration import fit_thresholds, lossless_threshold
from habitd.daemon.evaluation.evaluator import Evaluator
from habitd.store.outputs import Text
from tests.support.driving import ask, grade, teach, train

QUESTIONS = {f"question {n}": "yes" for n in range(400)}


def trials(*gains):
    return [(1 - n / 100, gain) for n, gain in enumerate(gains)]


@pytest.mark.parametrize(
    ("gains", "threshold"),
    [
        ([0] * 20, 0.81),
        ([0] * 9, None),
        ([0] * 12 + [-1, 0, 0], 0.89),
        ([0] * 12 + [-1, 0, 1, 0], 0.85),
        ([1] + [0] * 11 + [-1, 0, 0], 0.89),
    ],
)
def test_the_threshold_stops_before_a_loss(gains, threshold):
    assert lossless_threshold(trials(*gains)) == pytest.approx(threshold)


def test_equal_scores_stand_or_fall_together():
    assert lossless_threshold([(1.0, 0)] * 20 + [(1.0, -1)]) is None


async def route(core, input):
    return core.reader.task("a", (await ask(core, input))["id"]).episode


async def test_absorbed_memories_leave_the_prompt_until_a_correction_comes(open_core, models):
    async with open_core() as core:
        await teach(core, QUESTIONS)
        await train(core)
        assert models.policy.prepared == [core.agents["a"].adapters.gguf("v1")]
        await core.rebuild()
        index = await core.agents["a"].memory.current()
        held_out = {memory.id for memory in index.held_out()}
        episodes = [await route(core, f"{input}?") for input in list(QUESTIONS)[:40]]
        assert {episode.route for episode in episodes} == {"brief"}
        assert all(set(e.picked) == set(e.offered[:1]) & held_out for e in episodes)
        assert any(episode.picked for episode in episodes)

        await grade(core, (await ask(core, "question about tea"))["id"], expected="oolong")
        assert (await route(core, "question about tea?")).route == "full"
        assert "oolong" in models.policy.last_prompt
    async with open_core(agents={"a": {"shortcuts": False}}) as core:
        assert (await route(core, "question 7?")).route == "full"


@pytest.mark.parametrize("changed", ["instructions", "embedder"])
async def test_a_changed_setup_takes_no_shortcut_until_a_cycle(open_core, models, changed):
    async with open_core() as core:
        await teach(core, QUESTIONS)
        await train(core)
    models.embedder.identity = "other" if changed == "embedder" else "words"
    agent = {"instructions": "Be kind."} if changed == "instructions" else {}
    async with open_core(agents={"a": agent}) as core:
        assert (await route(core, "question 7?")).route == "full"
        assert not (await train(core)).promoted
        assert (await route(core, "question 7?")).route == "brief"


async def test_an_unsure_brief_answer_is_asked_again_with_memories(core, models):
    await teach(core, QUESTIONS)
    await train(core)
    models.policy.requests.clear()
    models.policy.probability = 0.4
    episode = await route(core, "question 7?")
    brief, full = models.policy.requests
    assert (episode.route, len(episode.picked)) == ("full", 4)
    assert episode.prompt_tokens == len(brief.prompt) + len(full.prompt)


async def test_an_adapter_that_needs_its_memories_keeps_them(core, models):
    models.policy.needs_turns = 2
    await teach(core, QUESTIONS)
    assert (await train(core)).promoted
    assert (await route(core, "question 7?")).route == "full"


@pytest.mark.parametrize(("output", "routed"), [("label", "voted"), ("text", "full")])
async def test_agreeing_neighbours_spare_the_model(open_core, models, output, routed):
    models.policy.says = ["yes"]
    async with open_core(agents={"a": {"output": output}}) as core:
        await teach(core, QUESTIONS)
        assert (await route(core, "question 7?")).route == "full"
        assert not (await train(core)).promoted
        models.policy.requests.clear()
        episode = await route(core, "question 7?")
        assert (episode.output, episode.route) == (Text("yes"), routed)
        assert bool(models.policy.requests) == (routed == "full")
        assert (await route(core, "nothing like the others")).route == "full"

        await grade(core, episode.id, reward=0)
        assert (await ask(core, "question 7?"))["output"] != "yes"


async def test_few_held_out_tasks_calibrate_nothing(core):
    await teach(core, dict(list(QUESTIONS.items())[:200]))
    assert (await train(core)).promoted
    assert (await core.agents["a"].in_service()).thresholds is None


@dataclass(frozen=True)
class Classifier:
    """A route that calibration has never heard of: sure and right on even numbers only."""

    name = "voted"  # the log can hold a threshold only under the name of a built-in route
    needs_threshold = True

    async def propose(self, context):
        even = int(context.query.recall.input.split()[1]) % 2 == 0
        return Outcome(output=Text("yes" if even else "no"), score=0.9 if even else 0.6)


async def test_a_new_route_gets_a_threshold_and_then_answers_only_above_it(core, models):
    models.policy.says = ["yes"]
    await teach(core, QUESTIONS)
    agent, policy = core.agents["a"], core.runtime.background
    evaluator = Evaluator(agent, await agent.memory.current(), policy)
    unfitted = replace(await agent.in_service(), routes=(Exact(), Classifier(), FullPrompt()))
    thresholds = await fit_thresholds(evaluator, unfitted, core.log.head.seq, lambda _: None)
    assert thresholds.by_route == {"voted": 0.9, "brief": None}

    async def route_of(input, deployment):
        query = agent.dry_run(await agent.recall(input, deployment))
        return (await answer(query, deployment, policy)).route

    fitted = replace(unfitted, thresholds=thresholds)
    assert await route_of("question 900", unfitted) == "full"
    assert await route_of("question 900", fitted) == "voted"
    assert await route_of("question 901", fitted) == "full"
