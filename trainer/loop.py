"""Warm up on verified answers, reinforce if there are tasks for that, and then distil.

An ability is distilled only if its teacher beats the student. OPD-Evolver distils from the frozen
base from the first step. At this size that teacher makes little of its hindsight, so here the
teacher is the warmed-up student itself.
"""

import itertools
import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

from habitd.daemon.config.job import OnProgress, Progress, Stage, TrainingJob
from habitd.daemon.config.report import TrainingReport
from habitd.trainer.distill.curriculum import Curriculum, sft_examples
from habitd.trainer.distill.losses import Target
from habitd.trainer.distill.teachers import AnswerTeacher, DecisionTeacher, Teacher, TeacherEval
from habitd.trainer.distributed import SINGLE_PROCESS, ProcessGroup
from habitd.trainer.model.sampler import Sampler
from habitd.trainer.model.student import Student
from habitd.trainer.model.tokens import TokenPrompter
from habitd.trainer.model.updates import LossTerm, Updater
from habitd.trainer.rl.stages import Stages
from habitd.trainer.rl.trainer import GrpoTrainer

FEWEST_STEPS = 40  # a handful of examples needs more passes than a thousand do
STEPS_PER_CHECK, FEWEST_CHECKS, MOST_CHECKS = 3, 4, 256  # cases on which a teacher is measured


def train(
    job: TrainingJob,
    student: Student,
    prompter: TokenPrompter,
    folder: Path,
    seconds: float,
    report: OnProgress,
    clock: Callable[[], float],
    begin: Callable[[float], Stage] | None = None,
    processes: ProcessGroup = SINGLE_PROCESS,
) -> TrainingReport:
    """Trains the student. Processes divide each step's examples, and each samples for itself."""
    recipe, rng = job.recipe, random.Random(f"{job.recipe.seed} {processes.rank}")
    curriculum = Curriculum(job.examples, recipe.rehearsal, random.Random(recipe.seed))
    updater, batch = Updater(student, processes), max(recipe.batch, processes.size)
    sampler = Sampler(job, student, folder, rng, processes)
    answers = AnswerTeacher(job, student, prompter, sampler, rng)
    teachers: dict[str, Teacher] = {"use": answers}
    for ability in ("select", "write", "maintain"):
        if getattr(job.spec, ability):
            cases = [case for case in job.quizzes if case.ability == ability]
            teachers[ability] = DecisionTeacher(cases, student, prompter.template, rng)
    evals: dict[str, TeacherEval] = {}
    steps = Counter[str]()  # of distilling, by ability
    turns: Iterator[str] = iter(())
    start, done, losses = clock(), job.done, list[float]()
    distilling = 1 - recipe.distill_share

    with closing(GrpoTrainer(job, student, prompter, sampler, folder, rng)) as grpo:
        stages = begin and job.staged and Stages(grpo, student, prompter, sampler, begin)
        while done < 1:
            if not evals and done >= distilling:
                report(Progress(stage="testing the teachers", done=done))
                checks = min(max(len(losses) // STEPS_PER_CHECK, FEWEST_CHECKS), MOST_CHECKS)
                evals = {name: TeacherEval.of(one, checks) for name, one in teachers.items()}
                evals = processes.broadcast(evals)
                turns = itertools.cycle([name for name, one in evals.items() if not one.skipped])

            stage, groups = "warming up", list[Sequence[LossTerm]]()
            if taught := next(turns, None):
                stage, groups = "distilling", [*teachers[taught].loss_terms()]
                steps[taught] += 1
            elif grpo.ready and distilling - recipe.reinforce_share <= done < distilling:
                stage = "reinforcing"
                groups = [*(stages.loss_terms(done) if stages else grpo.loss_terms())]
            drawn = [curriculum.next() for _ in range(max(batch - (stage != "warming up"), 1))]
            supervised = (sft_examples(one, prompter) for one in processes.shard(drawn))
            groups[:0] = ([*map(Target, paths)] for paths in supervised)
            rate = recipe.learning_rate * lr_schedule(len(losses) + 1, done)
            losses.append(updater.step(groups, rate))

            learnt = min(curriculum.passes / recipe.passes, len(losses) / FEWEST_STEPS)
            done = processes.broadcast(job.done + max((clock() - start) / seconds, learnt))
            report(Progress(stage=stage, done=min(done, 1)))

    untested = "no time was left for distilling"
    evals = evals or {n: TeacherEval.unmeasured(t, untested) for n, t in teachers.items()}
    return TrainingReport(
        steps=len(losses),
        examples=curriculum.covered,
        fresh=len(curriculum.fresh),
        rehearsed=curriculum.rehearsed,
        passes=round(curriculum.passes, 2),
        loss=round(sum(losses[-10:]) / len(losses[-10:]), 4),
        abilities={n: one.model_copy(update={"steps": steps[n]}) for n, one in evals.items()},
        **answers.counts,
        **({"reinforcement": grpo.report()} if job.reinforced else {}),
    )


def lr_schedule(step: int, done: float) -> float:
    """The share of the learning rate to use: a short rise, a plateau, and a fall to nothing."""
    return min(step / 4, 1.0, (1 - done) / 0.6)
