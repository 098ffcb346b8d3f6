"""Every measurement must see what a live task gets under the same deployment."""

from dataclasses import replace

import pytest

from habitd.daemon.evaluation import arms
from habitd.daemon.evaluation.calibration import fit_confidence, fit_thresholds
from habitd.daemon.evaluation.comparison import compare
from habitd.daemon.evaluation.evaluator import Evaluator
from habitd.daemon.evaluation.suite import EvalSuite
from habitd.daemon.learning.reflection.replays import replays
from habitd.store.outputs import Text
from tests.support.driving import add, ask, edit_memory, teach, train

QUESTIONS = {f"question {n}": "yes" for n in range(400)}


async def live(core, input):
    return core.reader.task("a", (await ask(core, input))["id"]).episode


def sent_to_adapter(requests):
    """The distinct requests, less their drafts and references, which change no answer."""
    return {
        one.model_copy(update={"drafts": (), "reference": ()}) for one in requests if one.adapter
    }


async def evaluator_of_one(core):
    """An evaluator of one held-out task. All are retired, so a live task cannot see them either."""
    agent = core.agents["a"]
    evaluator = Evaluator(agent, await agent.memory.current(), core.runtime.background)
    for task in evaluator.tasks:
        await edit_memory(core, task.id, "retire")
    evaluator.tasks = evaluator.tasks[:1]
    return evaluator


@pytest.mark.parametrize(
    ("keys", "route"),
    [({"output": "label"}, "voted"), ({}, "brief"), ({"shortcuts": False}, "full")],
)
async def test_eval_and_the_evaluator_answer_as_a_live_task_does(open_core, keys, route):
    async with open_core(agents={"a": keys | {"attribute": False}}) as core:
        await teach(core, QUESTIONS)
        await train(core)
        agent, evaluator = core.agents["a"], await evaluator_of_one(core)
        [task] = evaluator.tasks
        episode = await live(core, task.input)
        [trial] = await evaluator.run(await agent.in_service(), [task])
        [score] = await arms.score(agent, evaluator.policy, "served", [(task.input, task.answer)])

    served = (episode.output, episode.route, episode.confidence)
    assert served[:2] == (Text("yes"), route)
    assert (score.output, score.route, score.confidence) == served
    assert (trial.outcome.output, trial.outcome.route, trial.outcome.confidence) == served
    assert trial.outcome.picked == episode.picked
    assert trial.outcome.usage.prompt_tokens == score.prompt_tokens == episode.prompt_tokens


@pytest.mark.parametrize("measurement", ["gate", "thresholds", "confidence"])
async def test_the_gate_and_calibration_send_the_model_a_live_tasks_request(
    open_core, models, measurement
):
    async with open_core(agents={"a": {"attribute": False}}) as core:
        await teach(core, QUESTIONS)
        await train(core)
        agent, evaluator = core.agents["a"], await evaluator_of_one(core)
        served, requests = await agent.in_service(), models.policy.requests
        models.policy.probability = 0.1  # so that the brief prompt is followed by the full one
        requests.clear()
        await live(core, evaluator.tasks[0].input)
        in_live_task = sent_to_adapter(requests)
        assert len(in_live_task) == 2
        requests.clear()

        if measurement == "gate":
            base = replace(served, gguf=None)
            await compare(EvalSuite(evaluator, None), served, base)
        elif measurement == "thresholds":
            await fit_thresholds(evaluator, served, served.thresholds.saw, lambda _: None)
        else:
            evaluator.tasks *= 20  # the fewest that it is fitted on
            await fit_confidence(evaluator, lambda _: None)
    assert sent_to_adapter(requests) == in_live_task


async def test_a_replay_sends_the_model_a_live_tasks_request(core, models):
    tip = await add(core, "for a question, be brief")
    await teach(core, dict(list(QUESTIONS.items())[:60]))
    await train(core)
    agent, requests = core.agents["a"], models.policy.requests
    requests.clear()
    replayed = await anext(replays(agent, core.runtime.background, []))
    with_tip, without_tip = requests
    assert (replayed.memory, replayed.adapter) == (tip, "v1")

    input = core.reader.task("a", replayed.id).input
    await edit_memory(core, agent.memory.trajectories.about(input).memory.id, "retire")
    assert tip in (await live(core, input)).picked
    await edit_memory(core, tip, "retire")
    await live(core, input)
    assert requests[2:] == [with_tip, without_tip]
