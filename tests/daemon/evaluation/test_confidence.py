from dataclasses import replace

import numpy as np
import pytest

from habitd.daemon.agent import confidence
from habitd.daemon.background import running
from habitd.daemon.learning.jobs import CalibrateJob
from habitd.daemon.memory.recall import Recall
from habitd.store.errors import HabitError
from tests.support.driving import ask, eventually, run, teach, train


def test_the_fit_recovers_the_chances_that_made_its_data():
    rng, true_F = np.random.default_rng(0), np.array([0.5, -2.0, 1.0, 0.0, 0.3, -0.7, 1.5])
    features_NF = rng.normal(size=(20_000, confidence.FEATURES))
    right_N = rng.random(20_000) < 1 / (1 + np.exp(-features_NF @ true_F))
    assert confidence.fit(features_NF, right_N) == pytest.approx(true_F, abs=0.1)


async def test_a_model_that_is_always_sure_is_doubted_where_it_was_wrong(open_core, models):
    models.policy.says, models.policy.probability = ["bird"], 0.99
    async with open_core(agents={"a": {"unsure_below": 0.7}}) as core:
        await teach(core, {f"{n} feathers and a beak": "bird" for n in range(150)})
        await teach(core, {f"{n} fins under water": "fish" for n in range(150)})
        assert not (await ask(core, "some fins under water"))["unsure"]
        async with running(core.scheduler.schedule(0.01)):
            await eventually(lambda: core.agents["a"].adapters.confidence(None))
        wrong, right = [
            await ask(core, f"some {t}") for t in ("fins under water", "feathers and a beak")
        ]
        assert wrong["confidence"] < 0.2 < 0.8 < right["confidence"]
        assert (wrong["unsure"], right["unsure"]) == (True, False)
        assert (await ask(core, "7 fins under water"))["confidence"] == 1


async def test_a_cycle_calibrates_the_adapter_that_it_leaves_in_service(core):
    agent = core.agents["a"]
    with pytest.raises(HabitError, match="needs 20 held-out tasks"):
        await run(core, CalibrateJob())
    await teach(core, {f"question {n}?": "yes" for n in range(200)})
    await train(core)
    assert agent.adapters.confidence("v1") and agent.adapters.confidence(None) is None


@pytest.mark.parametrize("output", ["label", "tool_call"])
async def test_twenty_examples_tell_a_guess_from_a_known_case(open_core, models, tmp_path, output):
    table, answers = {"output": output, "unsure_below": 0.7}, {"bird": "bird", "fish": "fish"}
    models.policy.says, models.policy.probability = ["bird"], 1.0
    if output == "tool_call":
        (tmp_path / "tools.json").write_text('[{"name": "bird"}, {"name": "fish"}]')
        table["tools"], models.policy.says = tmp_path / "tools.json", ["bird {}"]
        answers = {name: {"name": name, "arguments": {}} for name in answers}
    async with open_core(agents={"a": table}) as core:
        await teach(core, {f"{n} feathers and a beak": answers["bird"] for n in range(10)})
        await teach(core, {f"{n} fins under water": answers["fish"] for n in range(10)})
        inputs = "some feathers and a beak", "six legs", "some fins under water"
        known, guessed, outvoted = [await ask(core, input) for input in inputs]
    assert [one["unsure"] for one in (known, guessed, outvoted)] == [False, True, True]
    assert known["confidence"] > 0.9 and guessed["confidence"] > outvoted["confidence"]


def test_the_same_vote_counts_for_less_where_it_fails_on_the_examples_themselves():
    vectors_ND = np.repeat(np.eye(10, dtype=np.float32), 2, axis=0)
    similarity_N = vectors_ND @ vectors_ND[0] * 0.7
    recall = replace(Recall.of_nothing(""), similarity_N=similarity_N, vectors_ND=vectors_ND)
    twins_agree = ["a", "a", *(str(n // 2) for n in range(18))]
    twins_differ = ["a", "a", *map(str, range(18))]
    sure, doubted = (confidence.chance_by_vote("a", c, recall) for c in (twins_agree, twins_differ))
    assert doubted < 0.5 < sure
