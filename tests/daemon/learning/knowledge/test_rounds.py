import asyncio
import time

import pytest

from habitd.daemon.background import running
from habitd.daemon.learning.jobs import EvolveJob, TrainJob
from habitd.store.experience import HELD_OUT_SHARE, split_hash
from habitd.store.verify import verify
from tests.support.driving import (
    add,
    ask,
    edit_memory,
    eventually,
    evolve,
    memories,
    run,
    teach,
    train,
)
from tests.support.endpoint import saying
from tests.support.pupil import PARCELS

HELD_OUT = {int(text.split()[1]) for text in PARCELS if split_hash(text) < HELD_OUT_SHARE}
RULE = 'For "parcel", write depot.'


async def answer(core, number=900, agent="a"):
    return (await ask(core, f"parcel {number}", agent=agent))["output"]


async def states(core, level="tip"):
    return {one["text"]: one["state"] for one in await memories(core, level, everything=True)}


async def test_what_gains_in_two_views_and_on_held_out_tasks_is_adopted(open_core, pupil):
    async with open_core() as core:
        await teach(core, PARCELS)
        assert await answer(core) == "shed 900"
        report = await evolve(core)
        [update] = report.updates
        assert (update.corrected, update.errors) == (8, 8)  # which prove it, so no more are tested
        assert (len(report.adopted), report.version) == (1, 1)
        assert await states(core) == {RULE: "live"}
        assert await answer(core, agent="a1") == "shed 900"
    async with open_core() as core:
        await core.rebuild()
        assert await answer(core) == "depot 900"
        assert (await evolve(core)).rounds == 0  # it goes on where it was
    assert verify(core.folder).problems == []


async def test_a_gain_in_one_view_alone_is_not_kept(core, pupil):
    pupil.heeds = ("write depot",)
    await teach(core, PARCELS)
    report = await evolve(core)
    assert report.candidates > 0
    assert (report.adopted, report.updates, await states(core)) == ([], [], {})


async def test_an_update_that_costs_held_out_tasks_is_never_served(core, pupil, models):
    pupil.knows, pupil.misled_by = HELD_OUT, ("depot.",)
    await teach(core, PARCELS)
    report = await evolve(core)
    assert (report.adopted, report.waiting, report.updates[0].preserved) == ([], [], 0)
    assert await states(core) == {RULE: "candidate"}
    assert await memories(core, "tip") == []
    assert await answer(core) == "shed 900"

    [entry] = await memories(core, "tip", everything=True)
    await edit_memory(core, entry["id"], "restore")
    assert await answer(core) == "depot 900"


async def test_an_update_that_no_held_out_task_notices_waits_for_one(open_core, pupil):
    pupil.knows = set(HELD_OUT)
    async with open_core() as core:
        await teach(core, PARCELS)
        waiting = (await evolve(core)).waiting
        assert (len(waiting), await answer(core)) == (1, "shed 900")
    async with open_core() as core:
        await teach(core, {f"parcel {n}": f"depot {n}" for n in range(100, 130)})
        assert (await evolve(core)).adopted == waiting


async def test_no_held_out_task_is_reflected_on_or_shown(core, pupil, models):
    await teach(core, PARCELS)
    await evolve(core)
    assert models.policy.decisions
    for number in HELD_OUT:
        assert not any(f"parcel {number}\n" in asked for asked in models.policy.decisions)
        assert not any(f"depot {number}<" in prompt for prompt in pupil.prompts())


async def test_a_prompt_that_a_candidate_does_not_change_is_not_run_again(core, pupil):
    await teach(core, PARCELS)
    await evolve(core)
    assert len(set(pupil.prompts())) == len(pupil.prompts())


async def test_what_the_owner_retired_does_not_come_back(core, pupil):
    await teach(core, PARCELS)
    [id] = (await evolve(core)).adopted
    await edit_memory(core, id, "retire")
    await teach(core, {f"parcel {n}": f"depot {n}" for n in range(100, 130)})
    assert (await evolve(core)).adopted == []
    assert await answer(core) == "shed 900"


async def test_a_note_falls_with_the_answer_that_it_came_from(core, pupil):
    await teach(core, PARCELS)
    await evolve(core)
    [entry] = await memories(core, "tip")
    await teach(core, {core.reader.task("a", entry["task"]).input: "elsewhere"})
    assert await answer(core) == "shed 900"


@pytest.mark.parametrize("table", ["mentor", "upstream"])
async def test_a_mentor_writes_and_merges_the_views(open_core, pupil, endpoint, table):
    def reply(asked):
        brief = asked["messages"][0]["content"]
        return saying("Just write depot." if "Merge" in brief else f"{brief[-9:]} So write depot.")

    endpoint.reply = reply
    async with open_core(**{table: endpoint.table}) as core:
        await teach(core, PARCELS)
        assert (await evolve(core)).mentor.failed == 0
        assert await states(core) == {"Just write depot.": "live"}
    assert not any(f"parcel {number}\\n" in str(endpoint.heard) for number in HELD_OUT)
    assert any(f"parcel {number}\\n" in str(endpoint.heard) for number in range(60))


async def test_the_local_model_writes_while_the_mentor_is_down(open_core, pupil, endpoint):
    endpoint.reply = lambda _: (503, {}, "")
    async with open_core(mentor=endpoint.table) as core:
        await teach(core, PARCELS)
        report = await evolve(core)
        assert report.mentor.failed == report.mentor.asked > 0
        assert await states(core) == {RULE: "live"}


async def test_it_says_when_nothing_could_validate(core, pupil):
    assert "held out" in (await evolve(core)).reason


async def test_it_keeps_to_its_minutes(core, pupil, models):
    await teach(core, PARCELS)
    models.policy.before_answering = asyncio.Event().wait
    assert (await run(core, EvolveJob(0.001))).reason == "the time is up"


@pytest.mark.parametrize("hours", [0, 24])
async def test_it_evolves_when_idle_if_it_may(open_core, pupil, monkeypatch, hours):
    monkeypatch.setattr("habitd.daemon.learning.scheduler.IDLE_SECONDS", 0.05)
    agents = {"a": {"evolve": {"every_hours": hours}}, "a1": {"evolve": {"every_hours": 1}}}
    async with open_core(agents=agents, train={"first_after": 0}) as core:
        await teach(core, PARCELS)
        async with running(core.scheduler.schedule(0.02, time.time)):
            await eventually(lambda: core.reader.cycles.last_run("a1", "evolution"))
        assert await answer(core) == ("depot 900" if hours else "shed 900")


async def test_what_an_adapter_has_absorbed_is_archived_until_it_is_withdrawn(
    open_core, models, pupil
):
    async with open_core() as core:
        await teach(core, PARCELS)
        adopted = (await evolve(core)).adopted
        await add(core, "be brief")
        pupil.heeds = ()  # or the gate would see no gain
        assert (await train(core)).archived == tuple(adopted)
        pupil.heeds = (RULE,)
    async with open_core() as core:
        assert await answer(core) == "depot 900"
        assert RULE not in models.policy.last_prompt
        assert await states(core) == {RULE: "archived", "be brief": "live"}
    models.base = "base-2"
    async with open_core() as core:
        assert (await answer(core), RULE in models.policy.last_prompt) == ("depot 900", True)
    models.base = "base-1"
    async with open_core() as core:
        await core.scheduler.roll_back(core.agents["a"])
        assert (await answer(core), RULE in models.policy.last_prompt) == ("depot 900", True)


async def test_what_still_helps_stays_and_a_measure_that_was_cut_off_is_made_up(
    open_core, models, pupil
):
    models.teaches = "half"
    async with open_core() as core:
        await teach(core, PARCELS)
        await evolve(core)
        script, agent = models.policy.script, core.agents["a"]

        async def hang_while_measuring():
            if core.scheduler.states["a"].stage == "measuring knowledge":
                await asyncio.Event().wait()

        models.policy.script = lambda p: script(p) if models.policy.requests[-1].adapter else ["?"]
        models.policy.before_answering = hang_while_measuring
        core.scheduler.start(agent, TrainJob())
        await eventually(lambda: core.scheduler.states["a"].stage == "measuring knowledge")
    models.policy.before_answering = None
    async with open_core() as core, running(core.scheduler.schedule(0.01)):
        await eventually(lambda: (job := core.scheduler.states.get("a")) and job.result)
        assert await states(core) == {RULE: "live"}
        assert core.agents["a"].memory.versions.history[-1].cause == "measure"
