"""Later feedback promotes a candidate that the held-out tasks could not prove, or withdraws it."""

import re
from contextlib import asynccontextmanager

import pytest

from habitd.daemon.evaluation.live_tasks import is_one_sided
from habitd.daemon.learning.jobs import pending_gate
from habitd.store.experience import HELD_OUT_SHARE, split_hash
from habitd.store.verify import verify
from tests.support.driving import ask, grade, run, teach, train


class World:
    """The right answer is "right". Each side gives it to the numbers that it knows."""

    def __init__(self, models):
        self.base = self.adapter = lambda number: False
        self._requests, models.policy.script = models.policy.requests, self._answer

    def _answer(self, prompt):
        number = int(re.findall(r"question (\d+)", prompt)[-1])
        knows = self.adapter if self._requests[-1].adapter else self.base
        return ["right" if knows(number) else "wrong"]


@pytest.fixture
def world(models):
    return World(models)


@pytest.fixture
def taught(open_core):
    @asynccontextmanager
    async def taught(examples=20):
        spec = {"metric": "exact", "write": False, "attribute": False}
        async with open_core(agents={"a": spec}) as core:
            await teach(core, {f"question {n}": "right" for n in range(examples)})
            yield core

    return taught


async def confirms_or_corrects(core, result):
    await grade(core, result["id"], expected="right")


async def rewards(core, result):
    await grade(core, result["id"], reward=float(result["output"] == "right"))


async def only_corrects(core, result):
    if result["output"] != "right":
        await grade(core, result["id"], expected="right")


async def only_praises(core, result):
    if result["output"] == "right":
        await grade(core, result["id"], reward=1)


async def work(core, numbers, owner):
    """Asks and grades, with each look that becomes due. Returns the adapters that answered."""
    adapters = []
    for number in numbers:
        await owner(core, result := await ask(core, f"question {number}"))
        adapters.append(result["adapter"])
        if gate := await pending_gate(core.reader, core.agents["a"]):
            await run(core, gate)
    return adapters


def verdict(core):
    return core.agents["a"].adapters.all()[-1].verdict


async def test_a_tie_shadows_the_live_tasks_and_is_promoted_by_them(taught, world):
    world.adapter = lambda number: number >= 100
    async with taught() as core:
        result = await train(core)
        assert (result.promoted, result.shadows) == (False, True)
    async with taught(0) as core:  # the evidence is in the log
        adapters = await work(core, range(100, 115), confirms_or_corrects)
        assert adapters == [None] * 10 + ["v1"] * 5
        assert (verdict(core).provisional, verdict(core).open_test) == (False, None)
        assert verdict(core).fixed >= 7 and not verify(core.folder).problems


async def test_a_lucky_lead_serves_on_probation_and_is_withdrawn(taught, world):
    world.adapter, world.base = (lambda number: number < 100), (lambda number: number >= 100)
    async with taught() as core:
        assert (await train(core)).provisional
        adapters = await work(core, range(100, 140), confirms_or_corrects)
        assert adapters == ["v1"] * 10 + [None] * 30
        assert "a significant loss" in verdict(core).reason and not verdict(core).open_test


async def test_what_it_was_trained_on_is_no_evidence_and_no_input_counts_twice(taught, world):
    async with taught() as core:
        held_out = (await train(core)).tested
        again = [*range(20), *(f"{n}?" for n in range(20)), *[100] * 20]
        await work(core, [*again, *range(101, 111)], confirms_or_corrects)
        assert verdict(core).tested == held_out + 10


async def test_withdrawing_an_adapter_after_pruning_leaves_the_folder_whole(taught, world, models):
    async with taught() as core:
        for version in range(1, 5):
            await teach(core, {f"question {20 + version}": "right"})
            world.adapter = lambda _, v=version: f"v{v}" in models.policy.requests[-1].adapter
            assert (await train(core)).provisional
        world.adapter = lambda _: "v3" in models.policy.requests[-1].adapter
        assert (await work(core, range(100, 125), confirms_or_corrects))[-1] == "v3"
        assert not core.agents["a"].adapters.home("v1").exists()
        assert core.warnings() == verify(core.folder).problems == []


@pytest.mark.parametrize("owner", [rewards, only_corrects, only_praises])
@pytest.mark.parametrize("better", [True, False])
async def test_one_sided_feedback_splits_the_traffic_until_a_side_wins(
    taught, world, owner, better
):
    def weak(number):
        return number % 4 == 0 or number < 200 * (not better)

    def strong(number):
        return number % 8 != 0

    world.base, world.adapter = (weak, strong) if better else (strong, weak)
    async with taught() as core:
        await work(core, range(100, 150 if better else 190), owner)
        assert (await train(core)).provisional
        adapters = await work(core, range(200, 320), owner)
        assert {*adapters[:10]} == {None, "v1"}
        assert {*adapters[-10:]} == {"v1" if better else None}
        assert not verdict(core).open_test


@pytest.mark.parametrize(
    ("owner", "one_sided"),
    [(confirms_or_corrects, False), (rewards, True), (only_corrects, True), (only_praises, True)],
)
async def test_which_feedback_is_one_sided(taught, world, owner, one_sided):
    world.base = lambda number: number % 2
    async with taught(0) as core:
        await work(core, range(30), owner)
        assert is_one_sided(core.reader, "a") == one_sided


async def test_with_nothing_held_out_live_tasks_alone_decide(taught, world):
    world.adapter = lambda _: True
    texts = (f"question {n}" for n in range(40))
    async with taught(0) as core:
        await teach(core, {text: "right" for text in texts if split_hash(text) >= HELD_OUT_SHARE})
        result = await train(core)
        assert (result.tested, result.shadows) == (0, True)
        assert (await work(core, range(100, 111), confirms_or_corrects))[-1] == "v1"
