"""Warm up on verified answers, reinforce if there are tasks for that, and then distil.

An ability is distilled only if its teacher beats the student. OPD-Evolver distils from the frozen
base from the first step. At this size that teacher makes little of its hindsight, so here the
teacher is the warmed-up student itself.
"""

import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path as Folder

from pydantic import JsonValue

from habitd.daemon.config.job import OnProgress, Progress, Stage, TrainingJob
from habitd.trainer.abilities import Exam, Quizmaster, Teacher
from habitd.trainer.coach import Coach
from habitd.trainer.crew import ALONE, Crew
from habitd.trainer.curriculum import Curriculum, drill
from habitd.trainer.losses import Exercise, Target
from habitd.trainer.prompts import TokenPrompter
from habitd.trainer.rollouts import Rollouts
from habitd.trainer.sampler import Sampler
from habitd.trainer.stages import Stages
from habitd.trainer.student import Student
from habitd.trainer.updates import Updater

FEWEST_STEPS = 40  # a handful of examples needs more passes than a thousand do
STEPS_PER_CHECK, FEWEST_CHECKS, MOST_CHECKS = 3, 4, 256  # cases on which a teacher is measured


def train(
    job: TrainingJob,
    student: Student,
    prompter: TokenPrompter,
    folder: Folder,
    seconds: float,
    report: OnProgress,
    clock: Callable[[], float],
    begin: Callable[[float], Stage] | None = None,
    crew: Crew = ALONE,
) -> dict[str, JsonValue]:
    """A crew shares out the drills of each step. Each member samples for itself."""
    recipe, rng = job.recipe, random.Random(f"{job.recipe.seed} {crew.place}")
    curriculum = Curriculum(job.examples, recipe.rehearsal, random.Random(recipe.seed))
    updater, batch = Updater(student, crew), max(recipe.batch, crew.size)
    sampler = Sampler(job, student, folder, rng, crew)
    rollouts = Rollouts(job, student, prompter, sampler, rng)
    teachers: dict[str, Teacher] = {"use": rollouts}
    for ability in ("select", "write", "maintain"):
        if getattr(job.spec, ability):
            quizzes = [quiz for quiz in job.quizzes if quiz.ability == ability]
            teachers[ability] = Quizmaster(quizzes, student, prompter.template, rng)
    exams: dict[str, Exam] = {}
    turns: Iterator[str] = iter(())
    start, done, losses = clock(), job.done, list[float]()

    distilling = 1 - recipe.distill_share

    with closing(Coach(job, student, prompter, sampler, folder, rng)) as coach:
        stages = begin and job.staged and Stages(coach, student, prompter, sampler, begin)
        while done < 1:
            if not exams and done >= distilling:
                report(Progress(stage="testing the teachers", done=done))
                checks = min(max(len(losses) // STEPS_PER_CHECK, FEWEST_CHECKS), MOST_CHECKS)
                exams = {name: Exam.of(teacher, checks) for name, teacher in teachers.items()}
                exams = crew.leaders(exams)
                turns = itertools.cycle([name for name, one in exams.items() if not one.skipped])

            stage, groups = "warming up", list[Sequence[Exercise]]()
            if taught := next(turns, None):
                stage, groups = "distilling", [*teachers[taught].exercises()]
                exams[taught].steps += 1
            elif coach.ready and distilling - recipe.reinforce_share <= done < distilling:
                stage, groups = (
                    "reinforcing",
                    [*(stages.exercises(done) if stages else coach.exercises())],
                )
            drawn = [curriculum.next() for _ in range(max(batch - (stage != "warming up"), 1))]
            groups[:0] = ([*map(Target, drill(one, prompter))] for one in crew.share(drawn))
            losses.append(updater.step(groups, recipe.learning_rate * pace(len(losses) + 1, done)))

            learnt = min(curriculum.passes / recipe.passes, len(losses) / FEWEST_STEPS)
            done = crew.leaders(job.done + max((clock() - start) / seconds, learnt))
            report(Progress(stage=stage, done=min(done, 1)))

    untested = "no time was left for distilling"
    exams = exams or {n: Exam(len(t), skipped=untested) for n, t in teachers.items()}
    return {
        "steps": len(losses),
        "examples": curriculum.covered,
        "fresh": len(curriculum.fresh),
        "rehearsed": curriculum.rehearsed,
        "passes": round(curriculum.passes, 2),
        "loss": round(sum(losses[-10:]) / len(losses[-10:]), 4),
        "abilities": {name: exam.describe() for name, exam in exams.items()},
        **rollouts.counts,
        **({"reinforcement": coach.describe()} if job.reinforced else {}),
    }


def pace(step: int, done: float) -> float:
    """The share of the learning rate to use: a short rise, a plateau, and a fall to nothing."""
    return min(step / 4, 1.0, (1 - done) / 0.6)
