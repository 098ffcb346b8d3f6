import asyncio

import pytest

from habitd.daemon.background import running
from habitd.daemon.learning.jobs import TrainJob
from habitd.store import adapters
from habitd.store.errors import HabitError
from habitd.store.verify import verify
from tests.support.driving import ask, eventually, memories, teach, train
from tests.support.pupil import PARCELS


class StagedTrainer:
    """A trainer that leaves one checkpoint for each of `weights`, and keeps the stages it gets."""

    def __init__(self, models, *weights):
        self.weights, self.stages, self.jobs, self.between = list(weights), [], [], None
        self._finish, models.trainer = models.trainer, self

    async def __call__(self, job, folder, report, pauser, on_checkpoint):
        self.jobs.append(job)
        while self.weights:
            if self.between:
                await self.between()
            for name in (adapters.SERVED, adapters.WEIGHTS, adapters.SETTINGS):
                (folder / name).write_text(self.weights[0])
            self.stages.append(await on_checkpoint(0.1 * (1 + len(self.stages)), folder))
            del self.weights[0]
        return await self._finish(job, folder, report, pauser, None)

    def informed(self):
        return [any(task.notes for task in stage.tasks) for stage in self.stages]


def agents(schedule):
    return {"a": {"evolve": {"schedule": schedule}}}


async def test_knowledge_is_frozen_for_a_stage_while_it_beats_none(open_core, models, pupil):
    trainer = StagedTrainer(models, "raw", "raw", "learnt", "learnt", "raw")
    async with open_core(agents=agents("sequential")) as core:

        async def unserved():
            assert (await ask(core, "parcel 900"))["output"] == "shed 900"

        trainer.between = unserved
        await teach(core, PARCELS)
        verdict = await train(core)
        held_out = {task.input for task in (await core.agents["a"].memory.current()).held_out()}
        assert [path.name for path in (core.folder.adapters / "a").iterdir()] == ["v1"]
    assert trainer.informed() == [True, True, False, False, True]
    assert verdict.training.knowledge.restarts == 1
    assert not held_out & {task.memory.input for stage in trainer.stages for task in stage.tasks}
    assert verify(core.folder).problems == []


@pytest.mark.parametrize("promoted", [True, False])
async def test_the_copy_is_served_only_with_its_adapter(open_core, models, pupil, promoted):
    StagedTrainer(models, "raw")
    models.teaches = "raw"
    async with open_core(agents=agents("sequential")) as core:
        await teach(core, PARCELS)
        script = models.policy.script
        if not promoted:
            last = models.policy.requests
            models.policy.script = lambda p: (
                ["?"] if "/v1/" in (last[-1].adapter or "") else script(p)
            )
        assert (await train(core)).promoted == promoted
        assert (await ask(core, "parcel 900"))["output"] == (
            "depot 900" if promoted else "shed 900"
        )
        assert len(await memories(core, "tip")) == promoted
        if promoted:
            await core.scheduler.roll_back(core.agents["a"])
            assert (await ask(core, "parcel 900"))["output"] == "shed 900"


async def test_asynchronous_rounds_run_while_the_trainer_works(open_core, models, pupil):
    trainer = StagedTrainer(models, "raw")
    async with open_core(agents=agents("asynchronous"), model={"threads": 4}) as core:

        async def work():
            await eventually(
                lambda: any(r.adopted for r in core.reader.cycles.rounds("a", "base-1 after 0"))
            )

        trainer.between = work
        await teach(core, PARCELS)
        await train(core)
    assert (trainer.informed(), trainer.jobs[0].threads) == ([True], 2)


async def test_consistently_harmful_notes_reach_the_trainer_as_noise(open_core, models, pupil):
    pupil.knows, pupil.misled_by = set(range(0, 60, 2)), ("is a mistake", "a right answer")
    trainer = StagedTrainer(models, "raw")
    async with open_core(agents=agents("sequential")) as core:
        await teach(core, PARCELS)
        await train(core)
    tasks = trainer.stages[0].tasks
    assert {note.noted.view for task in tasks for note in task.notes} == {"rule"}
    assert {note.noted.view for task in tasks for note in task.noise} == {"fix", "example"}


@pytest.mark.parametrize("damaged", [False, True])
async def test_an_interrupted_cycle_goes_on_from_its_last_stage(open_core, models, pupil, damaged):
    trainer = StagedTrainer(models, "raw", "raw again", "raw")

    async def hang():
        if len(trainer.stages) == 2:
            await asyncio.Event().wait()

    trainer.between = hang
    async with open_core(agents=agents("sequential")) as core:
        await teach(core, PARCELS)
        core.scheduler.start(core.agents["a"], TrainJob(7))
        await eventually(lambda: len(trainer.stages) == 2)
    trainer.between, checkpoint = None, core.folder.adapters / "a" / "stage-2"
    if damaged:
        (checkpoint / adapters.SERVED).write_text("cut")
    async with open_core(agents=agents("sequential")) as core:
        if damaged:
            await train(core)
        else:
            async with running(core.scheduler.schedule(0.01)):
                await eventually(lambda: (run := core.scheduler.states.get("a")) and run.result)
        [adapter] = core.agents["a"].adapters.all()
    job = trainer.jobs[1]
    assert (job.checkpoint, job.done) == ((None, 0) if damaged else (checkpoint, 0.2))
    assert job.recipe.minutes > 15 if damaged else job.recipe == trainer.jobs[0].recipe
    assert trainer.informed() == [True] * 3
    assert (adapter.trained.parent, len(adapter.trained.evolved)) == (None, 1)
    assert set(adapter.trained.evolved) <= set(adapter.trained.notes)


async def test_a_killed_trainer_costs_only_its_last_stage(open_core, models, pupil):
    trainer = StagedTrainer(models, "raw", "raw")

    async def die():
        if trainer.stages:
            raise HabitError("killed")

    trainer.between = die
    async with open_core(agents=agents("sequential")) as core:
        await teach(core, PARCELS)
        await core.scheduler.start(core.agents["a"], TrainJob())
        assert core.scheduler.states["a"].error == "killed"
        trainer.between = None
        await train(core)
    assert (trainer.jobs[1].checkpoint.name, trainer.jobs[1].done) == ("stage-1", 0.1)


async def test_a_failing_round_costs_the_knowledge_and_not_the_training(open_core, models, pupil):
    StagedTrainer(models, "raw")
    models.policy.decides["write"] = lambda _: "none of the options"
    async with open_core(agents=agents("sequential")) as core:
        await teach(core, PARCELS)
        verdict = await train(core)
    assert verdict.promoted
    assert "none of the answers" in verdict.training.parts["knowledge"].detail


async def test_the_report_says_what_ran_and_why_the_rest_did_not(core, pupil):
    await teach(core, PARCELS)
    parts = (await train(core)).training.parts
    assert [name for name, part in parts.items() if part.ran] == ["corrections"]
    assert "habitd practice" in parts["sandbox"].detail
    assert "evolve.schedule" in parts["contrast"].detail
