import pytest

from habitd.daemon.agent.generate import Actor
from habitd.daemon.agent.prompt import PromptContext
from habitd.daemon.agent.rollout import label_steps, play
from habitd.daemon.learning.practice.exploring import curiosity, without_loops
from habitd.daemon.memory.recall import Recall
from habitd.daemon.tools.sandbox import Sandbox, Trace
from habitd.environments import Setting
from habitd.store.errors import HabitError
from habitd.store.experience import HELD_OUT_SHARE, split_hash
from tests.support.corridor import walk
from tests.support.driving import ask, invented, practise

LEFT, RIGHT = (f'CALL walk {{"way": "{way}"}}' for way in ("left", "right"))


async def test_from_no_examples_it_solves_quests_and_unseen_ones_gate_it(
    open_core, models, corridor
):
    models.teaches = RIGHT
    async with open_core(agents={"a": corridor({"doors": 30})}) as core:
        verdict = (await practise(core, train=True)).cycle
        quests = {
            text for text, one in (await invented(core)).items() if one["invented"] == "quest"
        }
    every = {f"Reach door {n} on the right." for n in range(30)}
    held_out = {quest for quest in every if split_hash(quest) < HELD_OUT_SHARE}
    assert quests == every - held_out
    assert (verdict.promoted, verdict.fixed) == (True, len(held_out))
    [job] = models.jobs
    solved = [e.memory.calls for e in job.examples if e.memory.input in quests]
    assert all([step.call for step in steps] == [walk("right")] * 2 for steps in solved)
    assert job.setting.environment == "corridor"


async def test_a_live_task_cannot_reach_the_sandbox(open_core, models, corridor):
    async with open_core(agents={"a": corridor()}) as core:
        models.policy.script = lambda prompt: ["sorry"] if "Error" in prompt else [RIGHT]
        await ask(core, "go")
    assert "works only in practice" in models.policy.last_prompt


async def test_a_plug_ins_fault_is_named_and_counts_as_a_run(open_core, corridor):
    async with open_core(agents={"a": corridor({"broken": True})}) as core:
        with pytest.raises(HabitError, match=r"environment corridor: .*the floor gave way"):
            await practise(core)
        assert core.reader.cycles.last_run("a", "practice") > 0


class Judge:
    def __init__(self, verdict):
        self.verdict, self.questions = verdict, []

    async def ask(self, brief, question, options):
        self.questions.append(question)
        return self.verdict


@pytest.mark.parametrize(
    ("verdict", "judged"), [("bad", False), ("good", True), ("unsure", None), (None, None)]
)
@pytest.mark.parametrize(
    ("turns", "expected"),
    [
        ([RIGHT, RIGHT, "done"], [True, True, True]),
        ([RIGHT, RIGHT, RIGHT, LEFT, "done"], [True, True, False, False, False]),
        ([LEFT, RIGHT, "CALL fly {}"], ["judged", False, False]),
    ],
)
async def test_checks_label_a_step_before_the_judge_does(
    open_core, models, corridor, tmp_path, turns, expected, verdict, judged
):
    said, judge, heard = iter(turns), Judge(verdict), []
    models.policy.script = lambda prompt: [next(said)]
    async with (
        open_core(agents={"a": corridor()}) as core,
        Sandbox.open(Setting(environment="corridor"), tmp_path) as sandbox,
    ):
        reference = await sandbox.replay("empty", [walk("right")] * 2)
        actor = Actor(core.agents["a"].prompter, core.runtime.background)
        played = await play(actor, PromptContext(Recall.of_nothing("go")), sandbox, "empty")
    found = await label_steps("go", played, reference, judge, heard.append)
    assert found == [judged if label == "judged" else label for label in expected]
    assert heard == [judged] * expected.count("judged") == [judged] * len(judge.questions)


def test_a_solution_may_look_around_but_may_undo_nothing_else():
    trace = Trace((frozenset({"lamp off", "fan off"}), frozenset({"lamp on", "fan off"})))
    assert trace.is_matched_by(frozenset({"lamp on", "fan off", "fan was read"}))
    assert not trace.is_matched_by(frozenset({"lamp on", "fan on"}))


def test_the_explorer_prefers_the_untried_and_cuts_its_loops():
    assert curiosity(0, 0) > curiosity(1, 0) < curiosity(1, 0.5)
    assert without_loops(Trace(tuple(map(frozenset, "abacdce")), (None,) * 6)) == [2, 5]


@pytest.mark.parametrize(("quests", "attribute"), [(True, True), (True, False), (False, True)])
async def test_quests_that_exploring_leaves_go_to_grpo_if_it_has_help(
    open_core, models, corridor, quests, attribute
):
    agent = corridor({"doors": 30}, tasks=5, quests=quests, attribute=attribute)
    async with open_core(agents={"a": agent}) as core:
        await practise(core, train=True)
        solved = {*await invented(core)}
    every = {f"Reach door {n} on the right." for n in range(30)}
    left = {quest for quest in every - solved if split_hash(quest) >= HELD_OUT_SHARE}
    [job] = models.jobs
    assert bool(every & solved) == quests
    assert {one.memory.input for one in job.quests} == (left if quests and attribute else set())
    assert all(one.shown and not one.memory.calls for one in job.quests)
