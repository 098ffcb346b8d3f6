import time

import pytest

from habitd.daemon.agent.payloads import ForgetIn
from habitd.daemon.learning.jobs import EvolveJob, for_idle_time
from habitd.daemon.learning.knowledge.exchange import export_notes, import_notes
from habitd.store.experience import HELD_OUT_SHARE, split_hash
from habitd.store.verify import verify
from tests.daemon.learning.test_coevolution import StagedTrainer
from tests.support.driving import add, ask, edit_memory, evolve, grade, review, teach, train
from tests.support.endpoint import saying

CLAIMS = {f"claim for {n} euros": "boss" if n > 500 else "desk" for n in range(10, 700, 10)}
HELD_OUT = [text for text in CLAIMS if split_hash(text) < HELD_OUT_SHARE]
AGENT = {"output": "label", "labels": ["desk", "boss", "legal"]}
AGENTS = {"a": AGENT, "a1": AGENT}


@pytest.fixture(autouse=True)
def _blind_to_numbers(models):
    models.policy.says = ["desk"]


async def answer(core, text="claim for 900 euros", agent="a"):
    result = await ask(core, text, agent)
    return result["output"], result["route"]


async def found(core):
    await teach(core, CLAIMS)
    [id] = (await evolve(core)).adopted
    return id


async def test_a_hidden_limit_becomes_a_rule_that_code_applies(open_core):
    async with open_core(agents=AGENTS) as core:
        await found(core)
    async with open_core(agents=AGENTS) as core:
        result = await ask(core, "claim for 900 euros")
        assert (result["output"], result["route"], result["confidence"]) == ("boss", "rule", 0.9)
        assert await answer(core, "claim for 444 euros") == ("desk", "full")
        await import_notes(core.agents["a1"], core.log, await export_notes(core.agents["a"]))
        assert await answer(core, agent="a1") == ("boss", "rule")
    assert verify(core.folder).problems == []


async def test_a_rule_that_held_out_tasks_contradict_is_not_applied(open_core):
    async with open_core(agents=AGENTS) as core:
        await teach(core, CLAIMS | dict.fromkeys(HELD_OUT, "desk"))
        report = await evolve(core)
        assert report.candidates and not report.adopted
        assert await answer(core) == ("desk", "full")


async def test_all_that_the_owner_said_outranks_it_however_old(open_core):
    async with open_core(agents=AGENTS) as core:
        await teach(core, {"claim for 655 euros": "legal"})
        owners = await add(core, 'Anything that mentions "lawyer" goes to legal')
        await found(core)
        assert await answer(core, "claim for 655 euros") == ("legal", "remembered")
        result = await ask(core, "lawyer claim for 900 euros")
        assert (result["output"], result["confidence"]) == ("legal", 1)
        assert core.agents["a"].memory.catalogue.standing(owners).state == "live"


@pytest.mark.parametrize("feedback", [{"expected": "desk"}, {"reward": 0}])
async def test_it_is_retired_when_the_house_rule_changes(open_core, feedback):
    async with open_core(agents=AGENTS) as core:
        id = await found(core)
        for count, state in ((3, ("boss", "rule")), (4, ("desk", "full"))):
            for n in range(count):
                await grade(core, (await ask(core, f"claim for {801 + n} euros"))["id"], **feedback)
            await review(core, replays=0)
            assert await answer(core) == state
        await edit_memory(core, id, "restore")
        await review(core, replays=0)
        assert await answer(core) == ("boss", "rule")


async def test_it_does_not_overrule_upstream(open_core, endpoint):
    endpoint.reply = lambda _: saying("legal")
    async with open_core(agents=AGENTS, upstream=endpoint.table | {"mentor": False}) as core:
        await found(core)
        assert await answer(core) == ("legal", "upstream")


@pytest.mark.parametrize(
    ("said", "route"),
    [
        ('If it mentions "gin" or "rum" or "wine" or "beer", it goes to boss.', "rule"),
        ('If it mentions "bottle" or "beer", it goes to boss.', "full"),  # too wide
    ],
)
async def test_a_mentors_rule_counts_if_the_examples_bear_it_out(open_core, endpoint, said, route):
    endpoint.reply = lambda _: saying(said)
    drinks = dict.fromkeys(("gin", "rum", "wine"), "boss")
    drinks |= dict.fromkeys(("tea", "milk", "juice", "soda", "water", "oil"), "desk")
    answers = {f"bottle of {d} no{n}": label for d, label in drinks.items() for n in range(8)}
    async with open_core(agents=AGENTS, mentor=endpoint.table) as core:
        await teach(core, answers)
        await evolve(core)
        assert (await answer(core, "bottle of beer"))[1] == route
    hidden = [text for text in answers if split_hash(text) < HELD_OUT_SHARE]
    assert endpoint.heard and not any(text in str(endpoint.heard) for text in hidden)


async def test_a_stage_tells_the_model_what_a_rule_would_do(open_core, models):
    trainer, models.teaches = StagedTrainer(models, "desk"), "desk"
    async with open_core(agents={"a": AGENT | {"evolve": {"schedule": "sequential"}}}) as core:
        await found(core)
        await train(core)
    told = {
        (str(t.memory.answer), *(n.noted.text for n in t.notes)) for t in trainer.stages[0].tasks
    }
    assert told == {("desk",), ("boss", "The answer is boss.")}


async def test_only_a_label_agent_evolves_unasked(open_core):
    agents = {"a": AGENT, "off": AGENT | {"evolve": {"every_hours": 0}}, "prose": {}}
    async with open_core(agents=agents) as core:
        jobs = [for_idle_time(core.reader, core.agents[name], time.time()) for name in agents]
    assert jobs == [EvolveJob(), None, None]


async def test_it_is_erased_with_its_task_and_not_kept_as_the_owners(open_core):
    async with open_core(agents=AGENTS) as core:
        id = await found(core)
        task = core.agents["a"].memory.catalogue.notes[id].noted.task
        plan = await core.eraser.forget("a", ForgetIn(id=task))
        assert plan["agents"]["a"]["rules"] == {}
        await core.eraser.forget("a", ForgetIn(id=task, confirm=True))
        assert await answer(core) == ("desk", "full")
