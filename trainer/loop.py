"""Warm up on verified answers, then distil on-policy with those answers as the anchor.

OPD-Evolver distils from the frozen base from the first step. At this size that teacher makes
little of its hindsight, so here the teacher is the warmed-up student itself.
"""

import random
from collections.abc import Callable
from pathlib import Path as Folder

from pydantic import JsonValue

from habitd.daemon.agent.job import Job, Progress
from habitd.daemon.agent.policy import BATCH
from habitd.daemon.agent.prompt import Prompter
from habitd.trainer.curriculum import Curriculum
from habitd.trainer.losses import Target
from habitd.trainer.rollouts import Rollouts
from habitd.trainer.student import Student
from habitd.trainer.updates import Updater

DRILLS_PER_STEP = 2
FEWEST_STEPS = 40  # a handful of examples needs more passes than a thousand do


def train(
    job: Job,
    student: Student,
    prompter: Prompter,
    folder: Folder,
    seconds: float,
    report: Callable[[Progress], None],
    clock: Callable[[], float],
) -> dict[str, JsonValue]:
    recipe, rng = job.recipe, random.Random(job.recipe.seed)
    curriculum, tasks = Curriculum(job.examples, prompter, rng), [e.memory for e in job.examples]
    rollouts, updater = Rollouts(job, student, prompter, folder, rng), Updater(student)
    start, done, losses = clock(), 0.0, list[float]()

    while done < 1:
        distilling = done >= 1 - recipe.distill_share
        drills = (curriculum.next() for _ in range(DRILLS_PER_STEP - distilling))
        targets = [[Target(path) for path in drill.paths(prompter)] for drill in drills]
        if distilling:
            targets += rollouts.corrections(rng.sample(tasks, min(BATCH, len(tasks))))
        losses.append(updater.step(targets, recipe.learning_rate * pace(len(losses) + 1, done)))

        learnt = min(curriculum.passes / recipe.passes, len(losses) / FEWEST_STEPS)
        done = max((clock() - start) / seconds, learnt)
        report(Progress(stage="distilling" if distilling else "warming up", done=min(done, 1)))

    return {
        "steps": len(losses),
        "examples": curriculum.covered,
        "passes": round(curriculum.passes, 2),
        "loss": round(sum(losses[-10:]) / len(losses[-10:]), 4),
        **rollouts.counts,
    }


def pace(step: int, done: float) -> float:
    """The share of the learning rate to use: a short rise, a plateau, and a fall to nothing."""
    return min(step / 4, 1.0, (1 - done) / 0.6)
