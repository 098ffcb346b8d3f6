"""Trains real candidates, and keeps each one's scores on rows beside the incumbent's."""

import random
from dataclasses import replace
from typing import Any

from common.lab import Lab, Row, Run, open_lab
from habitd.daemon.config.job import TrainingJob
from habitd.daemon.evaluation.evaluator import Evaluator
from habitd.daemon.models.base import BATCH
from habitd.store.experience import Memory
from habitd.store.outputs import Output

FIRST_SEQ = 10**9  # past those of the log


async def measure(run: Run, size: int, minutes: float, *, harmful: bool) -> list[Row]:
    """A candidate from `size` examples and, if asked, one from the same with shuffled answers."""
    sections = {"train": {"distill_share": 0}}
    async with open_lab(run, f"agent-{size}", anew=True, sections=sections, timed=True) as lab:
        await lab.teach(run.stream.rows("train", size))
        edits = {"real": lambda job: job} | ({"shuffled": _shuffled} if harmful else {})
        adapters = {kind: await lab.candidate(minutes, edit) for kind, edit in edits.items()}
        index = await lab.agent.memory.current()
        evaluator = Evaluator(lab.agent, index, lab.core.runtime.background)
        facts = {"stream": run.stream.agent, "size": size, "held_out": len(evaluator.tasks)}
        old = await _trials(lab, evaluator, None, run.tests)
        return [
            facts | {"kind": kind, "old": old, "new": await _trials(lab, evaluator, id, run.tests)}
            for kind, id in adapters.items()
        ]


def _shuffled(job: TrainingJob) -> TrainingJob:
    tasks = [example.memory for example in job.examples]
    answers = random.Random(0).sample([task.answer for task in tasks], len(tasks))
    wrong = {task.seq: answer for task, answer in zip(tasks, answers, strict=True)}

    def changed(memory: Memory) -> Memory:
        return replace(memory, answer=wrong.get(memory.seq, memory.answer))

    examples = [
        one.model_copy(update={"memory": changed(one.memory), "shown": (*map(changed, one.shown),)})
        for one in job.examples
    ]
    return job.model_copy(update={"examples": tuple(examples)})


async def _trials(
    lab: Lab, evaluator: Evaluator, adapter: str | None, rows: list[Row]
) -> list[list[Any]]:
    """For each row: its score, the right answer's log-likelihood, and the tokens."""
    deployment = await lab.agent.deployment(adapter)
    tasks = [
        Memory(seq, str(seq), row["input"], Output.of(row["expected"]))
        for seq, row in enumerate(rows, FIRST_SEQ)
    ]
    batches = (tasks[start : start + BATCH] for start in range(0, len(tasks), BATCH))
    trials = [trial for batch in batches for trial in await evaluator.run(deployment, batch)]
    return [[one.score, one.log_likelihood, one.outcome.usage.total] for one in trials]
