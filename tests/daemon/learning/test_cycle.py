import asyncio

import pytest

from habitd.daemon.background import running
from habitd.daemon.config.schema import Train as Schedule
from habitd.daemon.evaluation.evaluator import Evaluator
from habitd.daemon.learning.jobs import TrainJob
from habitd.daemon.learning.scheduler import is_due
from habitd.store.cycles import Backlog
from habitd.store.errors import Conflict, HabitError
from habitd.store.verify import verify
from tests.support.driving import add, ask, eventually, grade, review, run, teach, train
from tests.support.scripted import Bytes


def all_answered(answer, numbers=range(60)):
    return {f"question {n}?": answer for n in numbers}


async def served(core):
    result = await ask(core, "a new question")
    return result["output"], result["adapter"]


async def test_the_answer_follows_promotion_and_rollback_across_restarts(open_core, models):
    async with open_core() as core:
        await teach(core, all_answered("yes"))
        assert (await train(core)).promoted
        assert await served(core) == ("yes", "v1")
        assert (await ask(core, "hello", agent="a1"))["adapter"] is None
        models.teaches = "no"
        await teach(core, all_answered("no"))
        await train(core)
        assert models.jobs[-1].parent.name == "v1"
    for expected in [("no", "v2"), ("yes", "v1")]:
        async with open_core() as core:
            assert await served(core) == expected
            await core.scheduler.roll_back(core.agents["a"])
    async with open_core() as core:
        assert await served(core) == ("no idea", None)
        with pytest.raises(Conflict, match="none to roll back"):
            await core.scheduler.roll_back(core.agents["a"])
    assert verify(core.folder).problems == []


async def test_a_worse_adapter_is_refused(core, models):
    await teach(core, all_answered("no idea"))
    verdict = await train(core)
    assert (verdict.promoted, verdict.fixed, verdict.broke) == (False, 0, verdict.tested)
    assert await served(core) == ("no idea", None)


async def test_held_out_tasks_train_nothing_and_are_hidden_from_the_gate(core, models):
    await teach(core, all_answered("yes"))
    held_out = {m.input for m in (await core.agents["a"].memory.current()).held_out()}
    await train(core)
    [job], [adapter] = models.jobs, core.agents["a"].adapters.all()
    assert held_out
    assert {e.memory.input for e in job.examples} == set(all_answered("")) - held_out
    assert set(adapter.trained.tasks) == {e.memory.task for e in job.examples}
    assert not any({m.input for m in e.shown} & {e.memory.input, *held_out} for e in job.examples)
    for request in models.policy.requests:
        assert sum(Bytes().decode(request.prompt).count(text) for text in held_out) == 1
    assert (await ask(core, min(held_out)))["confidence"] == 1


async def test_too_little_to_learn_from_is_said(core, models):
    assert "nothing to train on" in (await train(core)).reason
    await teach(core, {"hello": "hi"})
    assert "too few verified answers" in (await train(core)).reason
    assert models.jobs == []


async def test_a_later_cycle_knows_what_is_new_and_says_when_nothing_is(open_core, models):
    async with open_core(train={"passes": 1}) as core:
        await teach(core, all_answered("yes"))
        await train(core)
        assert "nothing new" in (await train(core)).reason
        changed = models.jobs[0].examples[0].memory.input
        await teach(core, all_answered("yes", range(60, 70)) | {changed: "sure"})
        await train(core)
    trained = {example.memory.input for example in models.jobs[1].examples}
    fresh = {example.memory.input for example in models.jobs[1].examples if example.fresh}
    assert fresh == trained & {*all_answered("", range(60, 70)), changed}
    assert changed in fresh < trained


async def test_notes_from_held_out_tasks_reach_neither_the_trainer_nor_the_gate(core, models):
    await teach(core, all_answered("yes"))
    task = (await core.agents["a"].memory.current()).held_out()[0]
    await grade(core, task.task, comment="the secret of this question")
    open_tip = await add(core, "answer each question")
    await train(core)
    assert {note.id for e in models.jobs[0].examples for note in e.notes} == {open_tip}
    assert core.agents["a"].adapters.all()[0].trained.notes == (open_tip,)
    assert not any("secret" in Bytes().decode(r.prompt) for r in models.policy.requests)
    await ask(core, "another question")
    assert "secret" in models.policy.last_prompt


async def test_the_job_has_decision_examples_to_select_write_and_maintain(open_core, models):
    models.policy.decides["write"] = lambda _: "question"
    async with open_core(agents={"a": {"select": True}}) as core:
        await teach(core, all_answered("yes"))
        for number in range(100, 120):
            await grade(core, (await ask(core, f"question {number}?"))["id"], expected="yes")
        await review(core, replays=40)
        await add(core, "mind the gap on every platform")
        await add(core, "mind the gap on every single platform")
        await review(core, replays=0)
        await train(core)
    best = {(one.ability, one.best) for one in models.jobs[0].quizzes}
    assert best == {("select", "yes"), ("write", "(nothing)"), ("maintain", "merge")}
    assert not any("Hindsight" in one.question for one in models.jobs[0].quizzes)


async def test_a_task_under_way_finishes_across_a_swap(core, models):
    await teach(core, all_answered("yes"))
    await train(core)
    models.policy.requests.clear()
    release = asyncio.Event()
    models.policy.before_answering = release.wait
    under_way = asyncio.create_task(served(core))
    await eventually(lambda: models.policy.requests)
    await core.scheduler.roll_back(core.agents["a"])
    release.set()
    assert await under_way == ("yes", "v1")
    assert await served(core) == ("no idea", None)


async def test_no_cycle_starts_from_an_adapter_that_is_being_rolled_back(core, models):
    await teach(core, all_answered("yes"))
    await train(core)
    release = asyncio.Event()
    models.policy.prepare = lambda _: release.wait()
    rollback = asyncio.create_task(core.scheduler.roll_back(core.agents["a"]))
    await asyncio.sleep(0)
    with pytest.raises(Conflict, match="rollback"):
        core.scheduler.start(core.agents["a"], TrainJob())
    release.set()
    assert await rollback == "v1"
    assert core.agents["a"].adapters.serving().adapter is None


async def test_a_truncated_adapter_is_named_and_the_one_before_it_serves(core, models):
    for answer in ("yes", "certainly"):
        models.teaches = answer
        await teach(core, all_answered(answer))
        await train(core)
    (core.agents["a"].adapters.home("v2") / "adapter.gguf").write_text("cert")
    assert await served(core) == ("yes", "v1")
    assert "v2 of a" in core.warnings()[0]
    assert "truncated" in verify(core.folder).problems[0]
    assert await core.scheduler.roll_back(core.agents["a"]) == "v2"
    assert core.agents["a"].adapters.serving().adapter == "v1"
    assert core.warnings() == verify(core.folder).problems == []


async def test_another_base_keeps_memory_and_gets_an_adapter_of_its_own(open_core, models):
    async with open_core() as core:
        await teach(core, all_answered("yes"))
        await train(core)
    models.base = "base-2"
    async with open_core() as core:
        assert "another base model" in core.warnings()[0]
        assert await served(core) == ("no idea", None)
        assert (await ask(core, "question 1?"))["output"] == "yes"
        async with running(core.scheduler.schedule(0.01)):
            await eventually(lambda: core.agents["a"].adapters.serving().adapter == "v2")
        assert (models.jobs[-1].parent, core.warnings()) == (None, [])


async def test_a_failed_trainer_changes_nothing_and_leaves_no_text(open_core, models):
    async def fail(job, folder, *_):
        (folder / "job.json").write_text(job.model_dump_json())
        raise HabitError("training diverged")

    models.trainer = fail
    async with open_core() as core:
        await teach(core, all_answered("yes"))
        await core.scheduler.start(core.agents["a"], TrainJob())
        assert core.scheduler.states["a"].error == "training diverged"
        assert await served(core) == ("no idea", None)
        assert not core.folder.jobs.exists()
        backlog, eager = core.reader.cycles.backlog("a"), Schedule(after_feedback=60)
        assert not is_due(backlog, eager, now=backlog.failed_at + 3599)
        assert is_due(backlog, eager, now=backlog.failed_at + 3600)


async def test_a_cycle_that_was_interrupted_stays_due(open_core, models):
    models.trainer = lambda *_: asyncio.Event().wait()
    async with open_core() as core:
        await teach(core, all_answered("yes"))
        core.scheduler.start(core.agents["a"], TrainJob())
        await eventually(core.folder.jobs.exists)
    async with open_core() as core:
        assert is_due(core.reader.cycles.backlog("a"), Schedule(after_feedback=60), now=0)


async def test_twins_never_share_a_training_prompt(core, models):
    await teach(
        core, {f"{spelling} {n}": "yes" for spelling in ("lamp", "LAMP!") for n in range(30)}
    )
    await train(core)
    examples = models.jobs[0].examples
    for example in examples:
        draws = [example.memory.draw, *(memory.draw for memory in example.shown)]
        assert len(set(draws)) == len(draws) > 1


async def test_the_gate_knows_no_label_that_only_a_held_out_task_names(open_core):
    async with open_core(agents={"a": {"output": "label"}}) as core:
        await teach(core, {f"question {n}": f"label {n}" for n in range(60)})
        agent = core.agents["a"]
        index, base = await agent.memory.current(), await agent.deployment(None)
        recall = await Evaluator(agent, index, None).recall(index.held_out()[0], base)
        assert len(recall.known) == 60 - len(index.held_out())


async def test_enough_feedback_starts_one_cycle(open_core, models):
    async with (
        open_core(train={"after_feedback": 60}) as core,
        running(core.scheduler.schedule(0.01)),
    ):
        await teach(core, all_answered("yes", range(59)))
        await asyncio.sleep(0.1)
        assert models.jobs == []
        await teach(core, all_answered("yes", [59]))
        await eventually(lambda: core.agents["a"].adapters.serving().adapter)
        await asyncio.sleep(0.1)
        assert len(models.jobs) == 1


async def test_a_gate_that_was_interrupted_resumes_without_training_again(open_core, models):
    models.policy.before_answering = asyncio.Event().wait
    async with open_core() as core:
        await teach(core, all_answered("yes"))
        core.scheduler.start(core.agents["a"], TrainJob())
        await eventually(lambda: models.policy.requests)
        with pytest.raises(Conflict, match="under way"):
            core.scheduler.start(core.agents["a1"], TrainJob())
    models.policy.before_answering = None
    async with open_core() as core, running(core.scheduler.schedule(0.01)):
        await eventually(lambda: core.agents["a"].adapters.serving().adapter == "v1")
    assert len(models.jobs) == 1


@pytest.mark.parametrize(
    ("earlier", "graded", "hours", "due"),
    [
        (0, 30, 0, True),
        (0, 29, 0, False),
        (60, 59, 0, False),
        (60, 60, 0, True),
        (900, 200, 0, True),
        (900, 199, 23, False),
        (900, 1, 24, True),
        (900, 0, 99, False),
    ],
)
def test_when_a_cycle_is_due(earlier, graded, hours, due):
    backlog = Backlog(graded, since=0, earlier=earlier)
    assert is_due(backlog, Schedule(), now=hours * 3600) == due
    assert not is_due(backlog, Schedule(after_feedback=0, every_hours=0), now=hours * 3600)


def test_an_owners_own_count_starts_no_early_cycle():
    assert not is_due(Backlog(999, since=0), Schedule(after_feedback=1000), now=0)
    assert is_due(Backlog(50, since=0), Schedule(after_feedback=1000, first_after=50), now=0)


async def test_the_trainer_gets_the_minutes_less_those_of_the_gate(core, models):
    await teach(core, all_answered("yes", range(400)))
    result = await run(core, TrainJob(10))
    assert 7.5 < models.jobs[0].recipe.minutes <= 8.2
    assert result.cycle_minutes < 1


async def test_a_calibration_that_the_minutes_cut_off_is_made_up_for(open_core):
    async with open_core(train={"after_feedback": 0}) as core:
        agent = core.agents["a"]
        await teach(core, all_answered("yes", range(400)))
        assert (await run(core, TrainJob(1e-6))).promoted
        served = await agent.in_service()
        assert (served.thresholds, served.confidence) == (None, None)
        async with running(core.scheduler.schedule(0.01)):
            await eventually(lambda: agent.adapters.confidence("v1"))
        assert agent.adapters.thresholds("v1")


async def test_old_adapters_are_pruned_and_three_stay_for_rollbacks(core, models):
    agent = core.agents["a"]
    for models.teaches in ("one", "two", "three", "four", "five"):
        await teach(core, all_answered(models.teaches))
        assert (await train(core)).promoted
    assert sorted(path.name for path in agent.adapters.home("v1").parent.iterdir()) == [
        "v3",
        "v4",
        "v5",
    ]
    assert [await core.scheduler.roll_back(agent) for _ in range(3)] == ["v5", "v4", "v3"]
    assert await served(core) == ("no idea", None)
    assert core.warnings() == verify(core.folder).problems == []
    with pytest.raises(Conflict, match="none to roll back"):
        await core.scheduler.roll_back(agent)
