"""Co-evolution: training in stages, beside the cycle's own copy of the knowledge.

No live task sees that copy, since it is fitted to weights that are not in service.
"""

import asyncio
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import structlog

from habitd.daemon.agent.agent import Agent
from habitd.daemon.agent.prompt import PromptContext
from habitd.daemon.agent.router import Deployment
from habitd.daemon.agent.selection import default_context
from habitd.daemon.background import BackgroundPauser, running
from habitd.daemon.config.job import OnProgress, Stage, StageTask, TrainingJob
from habitd.daemon.config.report import CoevolutionReport, TrainingReport
from habitd.daemon.evaluation.comparison import compare
from habitd.daemon.learning.dataset import lineage_of
from habitd.daemon.learning.knowledge.evolver import EvolutionRun
from habitd.daemon.learning.services import Services
from habitd.daemon.memory.recall import Offer
from habitd.store.errors import HabitError
from habitd.store.events import Evolved, Lineage, Staged
from habitd.store.experience import Memory
from habitd.store.knowledge import NO_KNOWLEDGE, Knowledge
from habitd.store.log import Log
from habitd.store.notes import Held, Note
from habitd.store.reader import Reader
from habitd.store.rules import Choose

logger = structlog.get_logger()

REJECTIONS = 3  # rounds in a row, after which the sequential schedule trains
STALLS = 2  # stages in a row whose knowledge does not beat none, after which it starts again
NOISY_ROUNDS = 8  # the latest that had candidates, from which the noisy knowledge is rebuilt
TASKS = 24  # that the trainer can choose from in one stage
TESTS = 32  # held-out tasks on which a stage's knowledge must beat none


def interrupted(reader: Reader, agent: Agent) -> list[Staged]:
    """The stages of a cycle that can go on: from the same weights, with a whole checkpoint."""
    if agent.spec.evolve.schedule == "off":
        return []
    copy_id = _copy_id(reader, agent)
    stages = [one for one in reader.cycles.stages(agent.name) if one.copy_id == copy_id]
    whole = stages and agent.adapters.is_intact(stages[-1].checkpoint, stages[-1].sha256)
    return stages if whole else []


async def train(
    services: Services,
    agent: Agent,
    job: TrainingJob,
    lineage: Lineage,
    folder: Path,
    report: OnProgress,
) -> tuple[TrainingReport, Lineage, tuple[str, ...]]:
    """Runs the trainer in stages, or resumes it.

    Returns its report, the lineage with all that the stages showed it, and the notes that evolved.
    """
    runtime, reader = services.runtime, services.reader
    if stages := interrupted(reader, agent):
        resumed = {"checkpoint": agent.adapters.home(stages[-1].checkpoint)}
        job = job.model_copy(update=resumed | {"done": stages[-1].done})
    copy_id, concurrent = _copy_id(reader, agent), job.spec.evolve.schedule == "asynchronous"
    rounds = reader.cycles.rounds(agent.name, copy_id)
    earlier = rounds[stages[-1].restarted_at if stages else None :]
    policy = runtime.beside_trainer if concurrent else runtime.background
    async with EvolutionRun.open(services, agent, copy_id, earlier, policy) as run:
        stager = Stager(run, job, services.log, runtime.pauser, copy_id, rounds, stages)
        async with running(stager.keep_evolving()) if concurrent else nullcontext():
            figures = await services.trainer(job, folder, report, runtime.pauser, stager.begin)
    evolved = stager.knowledge.adopted - agent.memory.versions.of(lineage.parent).adopted
    return (
        figures.model_copy(update={"knowledge": stager.report()}),
        lineage_of(agent, job, lineage.saw, lineage.held_out_below, stager.stages),
        tuple(sorted(evolved)),
    )


def _copy_id(reader: Reader, agent: Agent) -> str:
    """The copy's id: the same until a cycle ends without error, or other weights are served."""
    weights = agent.adapters.serving().adapter or agent.adapters.base
    return f"{weights} after {reader.cycles.last_cycle(agent.name)}"


def _told(held: Held) -> Note:
    """A rule's effect, as a tip."""
    effect = held.rule.then
    text = f"The answer is {effect.name}." if isinstance(effect, Choose) else f"Here, {effect}."
    return Note(held.note.seq, held.note.noted.model_copy(update={"text": text, "rules": ()}))


@dataclass
class Stager:
    """The daemon's side of the stages: it evolves the copy, and freezes it for each."""

    run: EvolutionRun
    job: TrainingJob
    log: Log
    pauser: BackgroundPauser
    copy_id: str
    rounds: list[Evolved]
    stages: list[Staged]
    _adapter: str | None = None  # the latest weights
    _in_use: str | None = None  # by the round under way
    _stopped: str | None = None  # the error that ended the rounds

    def __post_init__(self) -> None:
        self._agent = self.run.rounds.agent
        self._parent = self.job.parent.name if self.job.parent else None
        self._adapter = self.stages[-1].checkpoint if self.stages else self._parent
        self._restarts, self._restarted = 0, asyncio.Event()
        self._rng = random.Random(self.job.recipe.seed + len(self.stages))

    @property
    def knowledge(self) -> Knowledge:
        restart = self.stages[-1].restarted_at if self.stages else None
        start = self._agent.memory.versions.of(self._parent) if restart is None else NO_KNOWLEDGE
        return start.adopting(id for round in self.rounds[restart:] for id in round.adopted)

    def report(self) -> CoevolutionReport:
        return CoevolutionReport(
            **self.run.report(self.rounds).model_dump(),
            stages=len(self.stages),
            informed=sum(stage.informed for stage in self.stages),
            restarts=len({stage.restarted_at for stage in self.stages} - {None}),
            stopped=self._stopped,
        )

    async def keep_evolving(self) -> None:
        while True:
            self._restarted.clear()
            await self.evolve()
            await self._restarted.wait()

    async def evolve(self, patience: int | None = None) -> None:
        """Runs rounds until every task is reflected on, or `patience` in a row adopt nothing."""
        rejections = 0
        with self._stopping_on_error():
            while rejections != patience and not self._stopped:
                self._in_use, restarts = self._adapter, self._restarts
                deployment = await self._deployment(self.knowledge)
                if not (round := await self.run.rounds.next(deployment)):
                    return
                if restarts != self._restarts:  # the round built on knowledge given up since
                    continue
                self.rounds.append(round)
                self.run.rounds.record(round)
                await self.log.append(round)
                rejections = 0 if round.adopted else rejections + bool(round.candidates)

    async def begin(self, done: float, folder: Path) -> Stage:
        """Saves the adapter that the waiting trainer left in the folder, and returns its stage."""
        registry, recipe = self._agent.adapters, self.job.recipe
        checkpoint, before = registry.checkpoint(len(self.stages) + 1), self.stages[-1:]
        sha256 = await asyncio.to_thread(registry.install, checkpoint, folder)
        self._adapter = checkpoint
        if self.job.spec.evolve.schedule == "sequential":
            seconds_left = 60 * recipe.minutes * (1 - recipe.distill_share - done)
            with suppress(TimeoutError):
                async with self.pauser.timeout(seconds_left / 3):
                    await self.evolve(REJECTIONS)

        frozen, informed = self.knowledge, False
        with self._stopping_on_error():
            ours, none = await self._deployment(frozen), await self._deployment(NO_KNOWLEDGE)
            informed = (await compare(self.run.suite, ours, none, most=TESTS)).lead > 0
        stalls = 0 if informed else 1 + sum(one.stalls for one in before)
        restarted_at = before[0].restarted_at if before else None
        pool = self.job.reinforced
        tasks = [one.memory for one in self._rng.sample(pool, min(TASKS, len(pool)))]
        given = [
            await self._with_notes(t, frozen) if informed else StageTask(memory=t) for t in tasks
        ]
        if stalls == STALLS:
            stalls, restarted_at = 0, len(self.rounds)
            self._restarts += 1
            self.run.rounds.forget()
            self._restarted.set()
        staged = Staged(
            agent=self._agent.name,
            copy_id=self.copy_id,
            checkpoint=checkpoint,
            sha256=sha256,
            minutes=recipe.minutes,
            done=done,
            informed=informed,
            restarted_at=restarted_at,
            stalls=stalls,
            **self._lineage(given),
        )
        self.stages.append(staged)
        await self.log.append(staged)
        registry.drop_checkpoints(but=(checkpoint, self._in_use))
        return Stage(tasks=tuple(given))

    async def _deployment(self, knowledge: Knowledge) -> Deployment:
        return replace(await self._agent.deployment(self._adapter), knowledge=knowledge)

    async def _with_notes(self, task: Memory, frozen: Knowledge) -> StageTask:
        recent = [round for round in self.rounds if round.candidates][-NOISY_ROUNDS:]
        noise = (id for round in recent for id in round.noise)
        noisy = NO_KNOWLEDGE.adopting(set(noise) - frozen.adopted)
        good, bad = [await self._context(task, one) for one in (frozen, noisy)]
        return StageTask(
            memory=task,
            shown=tuple(memory for memory in good.shown if memory.origin),
            notes=tuple(good.notes),
            noise=tuple(bad.notes),
        )

    async def _context(self, task: Memory, knowledge: Knowledge) -> PromptContext:
        """A task's context, less the owner's notes (not under test) and tools (not callable).

        No code applies a rule in a rollout, so the model is told the effect of each that holds.
        """
        recall = await self.run.suite.evaluator.recall(task, await self._deployment(knowledge))
        own = (o for o in recall.offers if o.note.noted.author == "agent")
        told = (
            Offer(_told(one), 1, adopted=True)
            for one in reversed(recall.rules)
            if one.note.is_found_rule
        )
        recall = replace(recall, offers=(*told, *(o for o in own if not o.note.noted.routine)))
        return default_context(self._agent.prompter, recall)

    def _lineage(self, given: Sequence[StageTask]) -> dict[str, Any]:
        """The tasks and notes that this stage is the first to show the trainer."""
        tasks, notes = self.job.lineage
        tasks |= {memory.task for one in given for memory in one.shown}
        notes |= {note.id for one in given for note in (*one.notes, *one.noise)}
        notes &= self._agent.memory.catalogue.notes.keys()
        for stage in self.stages:
            tasks, notes = tasks.difference(stage.tasks), notes.difference(stage.notes)
        return {"tasks": sorted(tasks), "notes": sorted(notes)}

    @contextmanager
    def _stopping_on_error(self) -> Iterator[None]:
        """A failure inside ends the knowledge rounds, and not the training."""
        try:
            yield
        except HabitError as error:
            self._stopped = str(error)
            logger.warning("knowledge rounds stopped", agent=self._agent.name, cause=error)
