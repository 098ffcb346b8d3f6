"""One cycle of the slow loop: train, gate, and swap if the gate says so."""

import asyncio
import random
import shutil
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import JsonValue

from habitd.daemon.agent.job import Job, Progress, Recipe
from habitd.daemon.agent.policy import Policy
from habitd.daemon.config import Config
from habitd.daemon.policy import models
from habitd.daemon.roster import Agent
from habitd.daemon.slow import gate, training
from habitd.store.events import CycleRan, Trained
from habitd.store.folder import Folder
from habitd.store.log import Log

Report = Callable[[Progress], None]
Trainer = Callable[[Job, Path, Report], Awaitable[dict[str, JsonValue]]]


class TooLittle(Exception):
    """There is not enough experience for a cycle."""


@dataclass(frozen=True)
class Verdict:
    reason: str
    promoted: bool = False
    provisional: bool = False
    adapter: str | None = None
    held_out: int = 0
    tested: int = 0
    fixed: int = 0
    broke: int = 0
    training: dict[str, JsonValue] = field(default_factory=dict)


@dataclass(frozen=True)
class Cycle:
    config: Config
    folder: Folder
    gguf: Path
    log: Log
    policy: Policy
    trainer: Trainer

    async def run(self, agent: Agent, minutes: float | None, report: Report) -> Verdict:
        ran = CycleRan(agent=agent.name, saw=self.log.head.seq)
        try:
            candidate = await self._train(agent, await self._job(agent, minutes), report)
        except TooLittle as why:
            await self.log.append(ran)
            return Verdict(str(why))
        except Exception as error:
            await self.log.append(ran.model_copy(update={"error": str(error) or repr(error)}))
            raise
        await self.log.append(ran, candidate)
        return await self.judge(agent, candidate, report)

    async def judge(self, agent: Agent, candidate: Trained, report: Report) -> Verdict:
        """Logging the verdict is the swap: the next task reads its adapter from the log."""
        report(Progress(stage="gating"))
        judged = await gate.judge(
            agent, self.policy, candidate, lambda done: report(Progress(stage="gating", done=done))
        )
        await self.log.append(judged)
        return Verdict(**judged.model_dump(exclude={"kind", "agent"}), training=candidate.report)

    async def _job(self, agent: Agent, minutes: float | None) -> Job:
        seed = self.config.train.seed + len(agent.shelf.all())
        examples = await training.examples(agent, random.Random(seed))
        if not examples:
            raise TooLittle(
                "nothing to train on: no verified answer lies outside the held-out share"
            )
        if not (await agent.bank.current()).held_out():
            raise TooLittle(
                "too few verified answers: none is held out yet (about one in seven is), so no "
                "adapter could be tested. Memory already uses them all"
            )
        parent = agent.shelf.serving().adapter
        recipe = self.config.train.model_dump(include=set(Recipe.model_fields))
        return Job(
            agent=agent.name,
            spec=agent.prompter.spec,
            recipe=Recipe(**recipe | {"seed": seed, "minutes": minutes or recipe["minutes"]}),
            base=await asyncio.to_thread(models.weights, self.config.model.base),
            gguf=self.gguf,
            parent=agent.shelf.home(parent) if parent else None,
            examples=examples,
            threads=self.config.model.cores,
        )

    async def _train(self, agent: Agent, job: Job, report: Report) -> Trained:
        adapter = f"v{len(agent.shelf.all()) + 1}"
        shutil.rmtree(self.folder.jobs, ignore_errors=True)  # left by a crash
        self.folder.jobs.mkdir()
        try:
            figures = await self.trainer(job, self.folder.jobs, report)
            sha256 = await asyncio.to_thread(agent.shelf.install, adapter, self.folder.jobs)
        finally:
            shutil.rmtree(self.folder.jobs, ignore_errors=True)  # it holds the owner's text
        return Trained(
            agent=agent.name,
            adapter=adapter,
            sha256=sha256,
            base=agent.shelf.base,
            parent=job.parent.name if job.parent else None,
            tasks=tuple(sorted(example.memory.task for example in job.examples)),
            report=figures,
        )
