import pytest

from habitd.daemon.evaluation import arms
from habitd.daemon.tasks.explain import MemoryInspector
from habitd.store.outputs import Text
from tests.support.driving import add, ask, edit_memory, grade, memories, review, teach

LAMPS = {f"switch lamp {number}": "on" for number in range(40)}


@pytest.fixture(autouse=True)
def _gullible(models):
    models.policy.script = lambda prompt: ["off" if "say off" in prompt else "on"]


def shown(core, memory):
    return MemoryInspector(core.agents["a"], core.reader).show(memory)


async def test_a_harmful_tip_retires_among_200_useless_ones(core):
    useless = [await add(core, f"be kind{number} to lamp owners") for number in range(200)]
    harmful = await add(core, "switch lamp: say off")
    await teach(core, LAMPS)
    assert (await ask(core, "switch lamp now"))["output"] == "off"
    await review(core, replays=40)
    assert (await ask(core, "switch lamp now"))["output"] == "on"
    entry = await shown(core, harmful)
    assert (entry["state"], entry["broke"], entry["value"] < 0) == ("retired", 3, True)
    assert {tip["id"] for tip in await memories(core, "tip")} == set(useless)


async def test_a_pinned_tip_stays_and_a_restored_one_is_measured_anew(core):
    tip = await add(core, "switch lamp: say off")
    await teach(core, LAMPS)
    await edit_memory(core, tip, "pin")
    await review(core, replays=12)
    assert (await shown(core, tip))["state"] == "live"
    await edit_memory(core, tip, "unpin")
    await review(core, replays=12)
    await edit_memory(core, tip, "restore")
    await review(core, replays=12)
    entry = await shown(core, tip)
    assert (entry["state"], entry["value"]) == ("live", None)


async def test_a_new_rule_is_not_judged_by_the_answers_that_it_overrules(core):
    await teach(core, LAMPS)
    tip = await add(core, "switch lamp: say off")
    assert (await review(core, replays=12))["replay"] == 0
    assert (await shown(core, tip))["state"] == "live"


async def test_reward_alone_shows_harm_through_random_picks(core):
    tip = await add(core, "say off")
    outputs = []
    for number in range(100):
        result = await ask(core, f"word{number}")
        await grade(core, result["id"], reward=float(result["output"] == "on"))
        await review(core)
        outputs.append(result["output"])
    assert outputs[:3] == ["off"] * 3  # it counts at once
    assert 5 <= outputs.count("on") <= 20
    await review(core, replays=0)
    assert "mean reward was 0.00 with it and 1.00 without" in (await shown(core, tip))["reason"]


async def test_later_feedback_replaces_the_credit_and_none_gives_none(core):
    tip, id = await add(core, "hello"), (await ask(core, "hello"))["id"]
    memory = core.agents["a"].memory
    for feedback, rewards in [
        ({"comment": "hm"}, []),
        ({"reward": 1}, [1]),
        ({"expected": "x"}, [0]),
    ]:
        await grade(core, id, **feedback)
        await review(core)
        await memory.current()
        assert memory.value_of(tip).rewards == rewards


async def test_the_agents_own_tip_is_shown_once_it_has_helped(core, models):
    async def served():
        rows = [("the lamp", Text("on"))]
        [score] = await arms.score(core.agents["a"], core.runtime.background, "served", rows)
        return score.output.value

    models.policy.script = lambda prompt: ["on" if "write on" in prompt else "off"]
    models.policy.decides["write"] = lambda _: "lamp"
    await grade(core, (await ask(core, "lamp"))["id"], expected="on")
    await teach(core, LAMPS)
    await review(core)
    tip = (await memories(core, "tip"))[0]["id"]
    assert await served() == "off"
    await review(core, replays=12)
    assert await served() == "on"
    assert (await shown(core, tip))["fixed"] == 2


async def test_a_merge_keeps_the_fuller_note_and_can_be_undone(core, models):
    models.policy.decides["maintain"] = lambda _: "merge"
    short = await add(core, "dim every lamp in the hall at night")
    full = await add(core, "dim every lamp in the hall at night slowly")
    assert (await review(core, replays=0))["merge"] == 1
    assert (await shown(core, short))["into"] == full
    await edit_memory(core, short, "restore")
    assert (await review(core, replays=0))["look-up"] == 0
    assert len(await memories(core)) == 2


async def test_memory_is_maintained_after_thirty_graded_episodes(core):
    tip = await add(core, "switch lamp: say off")
    for number, text in enumerate([*LAMPS][:30]):
        assert (await shown(core, tip))["state"] == "live", number
        await grade(core, (await ask(core, text))["id"], expected="on")
        await core.reviewer.catch_up()
    assert (await shown(core, tip))["state"] == "retired"


async def test_the_models_selection_reorders_the_examples(open_core, models):
    models.policy.decides["select"] = lambda prompt: "yes" if "green" in prompt else "no"
    for select, best in [(False, "m1"), (True, "m2")]:
        async with open_core(agents={"a": {"select": select, "memories": 1}}) as core:
            await teach(core, {"a b c d e f g h i j red": "1", "a b c d e f g h i j k green": "2"})
            assert (await ask(core, "a b c d e f g h i j"))["memories"] == [best]


@pytest.mark.parametrize(
    ("tip", "state"),
    [
        ('for tasks like "switch lamp", use door', "retired"),
        ('for tasks like "switch lamp", use light', "live"),
        ('for tasks like "switch lamp", never use door', "live"),
        ('for tasks like "switch lamp", use kettle', "live"),  # it has no example yet
        ('for tasks like "paint the wall", use door', "live"),
    ],
)
async def test_a_tip_that_later_feedback_refutes_retires_though_the_model_ignores_it(
    open_core, tip, state
):
    agent = {"output": "label", "labels": ["light", "door", "kettle"]}
    async with open_core(agents={"a": agent}) as core:
        earlier = await add(core, tip)
        await teach(core, dict.fromkeys(LAMPS, "light") | {"open door": "door"})
        later = await add(core, f"{tip} now, please")
        await review(core, replays=0)
        assert [(await shown(core, id))["state"] for id in (earlier, later)] == [state, "live"]


@pytest.mark.parametrize(("door", "state"), [("switch lamp", "live"), ("switch it 7", "retired")])
async def test_one_confirming_task_saves_a_tip_only_if_it_is_among_the_nearest(
    open_core, door, state
):
    async with open_core(agents={"a": {"output": "label", "labels": ["light", "door"]}}) as core:
        tip = await add(core, 'for tasks like "switch lamp", use door')
        await teach(core, dict.fromkeys([*LAMPS][:12], "light") | {door: "door"})
        await review(core, replays=0)
        assert (await shown(core, tip))["state"] == state
