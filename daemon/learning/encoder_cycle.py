"""The first part of a cycle: build, train, gate and promote the agent's encoder."""

import asyncio
import random
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Self

from habitd.daemon.agent.agent import Agent
from habitd.daemon.background import NO_DEADLINE, Deadline
from habitd.daemon.config.job import EncoderJob, Labelled, OnProgress, fold_file, stage
from habitd.daemon.config.report import EncoderReport
from habitd.daemon.evaluation.calibration import FEWEST_HELD_OUT, fit_confidence
from habitd.daemon.evaluation.encoder_gate import fit_threshold, judge_encoder
from habitd.daemon.evaluation.evaluator import Evaluator
from habitd.daemon.learning.cross_validation import Scores, score_folds
from habitd.daemon.learning.dataset import MOST_EXAMPLES, TooLittleData
from habitd.daemon.learning.services import Services
from habitd.daemon.learning.trainer_process import job_folder
from habitd.store import adapters
from habitd.store.errors import HabitError
from habitd.store.events import Judged, Trained
from habitd.store.experience import Memory
from habitd.store.registry import ServedEncoder

FEWEST = 10  # examples
FLAT = 0.25  # the share of examples whose values must be plain, for an encoder to be of any use


@dataclass(frozen=True)
class EncoderCycle:
    services: Services
    evaluator: Evaluator
    report: OnProgress
    deadline: Deadline = NO_DEADLINE  # of its gate and its calibration
    cross_validated: Scores = field(default_factory=list)  # filled by a run with folds

    @classmethod
    async def of(
        cls, services: Services, agent: Agent, report: OnProgress, deadline: Deadline = NO_DEADLINE
    ) -> Self:
        index, policy = await agent.memory.current(), services.runtime.background
        return cls(services, Evaluator(agent, index, policy, for_gate=True), report, deadline)

    @property
    def agent(self) -> Agent:
        return self.evaluator.agent

    async def run(self, seconds: float, saw: int, folds: int = 0) -> EncoderReport | None:
        """Trains for at most so long. None if the agent has no encoder; a failure is reported."""
        if not (seconds and self.agent.spec.has_encoder and self.services.runtime.encoder_base):
            return None
        try:
            done = await self._run(seconds, saw, folds)
        except HabitError as why:
            return EncoderReport(reason=str(why))
        with suppress(HabitError):  # the next calibration makes up for it
            if done.promoted and (fitted := await fit_confidence(self.evaluator, self.report)):
                await self.services.log.append(fitted)
        return done

    async def _run(self, seconds: float, saw: int, folds: int) -> EncoderReport:
        """Logs the candidate with its verdict, so an interrupted gate leaves nothing to take up."""
        services, agent = self.services, self.agent
        tasks, served = await self.trainable(), await agent.in_service()
        recalls = [await self.evaluator.recall(task, served) for task in self.evaluator.tasks]
        if all(recall.advised for recall in recalls):
            raise TooLittleData("a note of yours is in view of every task, and it reads no notes")
        job = await self.job(tasks, seconds, folds)
        id = f"e{len(agent.adapters.all('encoder')) + 1}"
        with job_folder(services.folder) as folder:
            figures = await services.trainer(
                job, folder, self.report, services.runtime.pauser, None
            )
            path = folder / adapters.ENCODER
            verdict = await self._judge(ServedEncoder(id, path, saw, self.evaluator.share))
            paths = [folder / fold_file(fold) for fold in range(folds)]
            self.cross_validated.extend(await score_folds(self.evaluator, tasks, paths, saw))
            sha256 = await asyncio.to_thread(adapters.sha256, path)
            if verdict.promoted:
                await asyncio.to_thread(agent.adapters.install, id, folder, "encoder")
        candidate = Trained(
            agent=agent.name,
            part="encoder",
            adapter=id,
            sha256=sha256,
            base=agent.adapters.base,
            parent=None,
            form=agent.adapters.form,
            tasks=tuple(sorted(task.task for task in tasks)),
            saw=saw,
            held_out_below=self.evaluator.share,
            report=figures.model_dump(),
        )
        await services.log.append(candidate, verdict)
        agent.adapters.prune()
        counts = verdict.model_dump(include={"promoted", "reason", "threshold", "tested"})
        return EncoderReport(id=id, minutes=figures.minutes, **counts)

    async def refit(self) -> None:
        """Fits the served encoder's threshold anew, as after a change of the adapter.

        The old one stands if this fails. If it is cut off, the next calibration makes up for it.
        """
        if not (served := self.agent.adapters.encoder()):
            return
        deadline = self.deadline if len(self.evaluator.tasks) >= FEWEST_HELD_OUT else NO_DEADLINE
        deployment = replace(await self.agent.in_service(), confidence=None)
        with suppress(HabitError):
            threshold = await fit_threshold(self.evaluator, deployment, deadline=deadline)
            verdict, *_ = self.services.reader.cycles.encoder(self.agent.name, served.id)
            if not deadline.passed:
                await self.services.log.append(verdict.model_copy(update={"threshold": threshold}))

    async def trainable(self) -> list[Memory]:
        """The verified tasks that are not held out, nor due to a rule. Raises TooLittleData."""
        index, format = await self.agent.memory.current(), self.agent.format
        tasks: list[Memory] = []
        for page in index.trainable(self.evaluator.share, MOST_EXAMPLES, random.Random(0)):
            framed = (task for task in page if format.to_frame(task.answer))
            tasks += [task for task in framed if not await self.agent.memory.rules.explains(task)]
            await asyncio.sleep(0)
        if len(tasks) < FEWEST or not self.evaluator.tasks:
            raise TooLittleData(
                f"it needs {FEWEST} examples and one held-out task, and has {len(tasks)} and "
                f"{len(self.evaluator.tasks)}"
            )
        return tasks

    async def job(self, tasks: Sequence[Memory], seconds: float, folds: int) -> EncoderJob:
        config, format = self.services.config, self.agent.format
        frames = ((task.input, format.to_frame(task.answer)) for task in tasks)
        examples = [Labelled(input=input, **vars(frame)) for input, frame in frames if frame]
        flat = sum(not any(isinstance(v, dict) for v in one.fields.values()) for one in examples)
        if flat < FLAT * len(examples):
            raise TooLittleData("most answers are nested, which only the language model can write")
        if (
            self.agent.spec.output == "text"
            and len({one.choice for one in examples}) > len(examples) / 2
        ):
            raise TooLittleData(
                "its answers seldom recur, so only the language model can write them"
            )
        base_for, tags = self.services.runtime.encoder_base, any(one.fields for one in examples)
        assert base_for
        return EncoderJob(
            base=await asyncio.to_thread(base_for, [one.input for one in examples], tags),
            examples=tuple(examples),
            descriptions=format.descriptions(),
            seconds=seconds,
            folds=folds,
            threads=config.model.cores,
            **config.train.model_dump(include={"device", "bf16", "seed"}),
        )

    async def _judge(self, candidate: ServedEncoder) -> Judged:
        tagger = await self.agent.tagger(candidate)
        return await judge_encoder(
            self.evaluator, tagger, stage(self.report, "testing the encoder"), self.deadline
        )
