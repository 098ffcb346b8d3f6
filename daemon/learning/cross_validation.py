"""Scores an agent on its own examples, each with what was learnt from the others."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from habitd.daemon.agent.payloads import Score
from habitd.daemon.agent.router import Deployment
from habitd.daemon.agent.routes import Encoder
from habitd.daemon.agent.tagger import Tagger
from habitd.daemon.evaluation.arms import deployment_for, score_tasks
from habitd.daemon.evaluation.evaluator import Evaluator
from habitd.daemon.models.base import BATCH
from habitd.store.experience import Memory
from habitd.store.registry import ServedEncoder

Scores = list[tuple[Memory, Score]]


async def score_folds(
    evaluator: Evaluator, tasks: Sequence[Memory], encoders: Sequence[Path], saw: int
) -> Scores:
    """Task N gets the answer of encoder N % folds, which was trained without it, if it exists."""
    scores: Scores = []
    for fold, path in enumerate(encoders):
        if not path.exists():
            continue
        tagger = await asyncio.to_thread(Tagger, ServedEncoder(path.name, path, saw))
        deployment = replace(
            await evaluator.agent.deployment(None), encoder=tagger, routes=(Encoder(),)
        )
        scores += await _scored(evaluator, deployment, tasks[fold :: len(encoders)])
    return scores


async def score_until(
    evaluator: Evaluator,
    deployment: Deployment,
    tasks: Sequence[Memory],
    seconds: float,
    report: Callable[[float], None],
) -> Scores:
    """As many of the tasks as there is time for, and at least one batch."""
    scores, start = Scores(), time.monotonic()
    for first in range(0, len(tasks), BATCH):
        scores += await _scored(evaluator, deployment, tasks[first : first + BATCH])
        if (spent := (time.monotonic() - start) / max(seconds, 1e-9)) >= 1:
            break
        report(max(spent, len(scores) / len(tasks)))
    return scores


async def score_look_up(evaluator: Evaluator, tasks: Sequence[Memory]) -> Scores:
    return await _scored(evaluator, await deployment_for(evaluator.agent, "neighbour"), tasks)


async def _scored(evaluator: Evaluator, deployment: Deployment, tasks: Sequence[Memory]) -> Scores:
    return [*zip(tasks, await score_tasks(evaluator, deployment, tasks), strict=True)]
