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
from statistics import fmean

from habitd.daemon.config.job import OnProgress, Progress, Stage, TrainingJob
from habitd.daemon.config.report import TrainingReport
from habitd.trainer.distill.curriculum import Curriculum, sft_examples
from habitd.trainer.distill.losses import Target
from habitd.trainer.distill.teachers import AnswerTeacher, DecisionTeacher, Teacher, TeacherEval
from habitd.trainer.distributed import SINGLE_PROCESS, ProcessGroup
from habitd.trainer.model.sampler import Sampler
from habitd.trainer.model.student import Student
from habitd.trainer.model.tokens import TokenPath, TokenPrompter
from habitd.trainer.model.updates import LossTerm, Updater
from habitd.trainer.pace import Pace
from habitd.trainer.rl.stages import Stages
from habitd.trainer.rl.trainer import GrpoTrainer

STEPS_PER_CHECK, FEWEST_CHECKS, MOST_CHECKS = 3, 4, 256  # cases on which a teacher is measured
CHECKING = 0.3  # the most of the time left that goes to measuring the teachers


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
    pace = Pace(clock, seconds, recipe.passes, job.done)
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
    done, losses = job.done, list[float]()
    distilling = 1 - recipe.distill_share

    with closing(GrpoTrainer(job, student, prompter, sampler, folder, rng)) as grpo:
        stages = begin and job.staged and Stages(grpo, student, prompter, sampler, begin)
        while done < 1:
            if not evals and done >= distilling:
                report(Progress(stage="testing the teachers", done=done))
                checks = min(max(len(losses) // STEPS_PER_CHECK, FEWEST_CHECKS), MOST_CHECKS)
                each = CHECKING * pace.seconds_left / len(teachers)
                evals = {n: TeacherEval.of(t, checks, each, clock) for n, t in teachers.items()}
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
            supervised = [sft_examples(one, prompter) for one in processes.shard(drawn)]
            groups[:0] = ([*map(Target, paths)] for paths in supervised)
            losses.append(updater.step(groups, recipe.learning_rate * pace.rate))

            # Rollouts still gain when every verified answer is known by heart.
            watched = stage == "warming up" and not job.reinforced
            pace.advance(curriculum.passes, _each(losses[-1], supervised) if watched else None)
            done = pace.done = processes.broadcast(pace.done)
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
        ended=pace.ended,
        abilities={n: one.model_copy(update={"steps": steps[n]}) for n, one in evals.items()},
        **answers.counts,
        **({"reinforcement": grpo.report()} if job.reinforced else {}),
    )


def _each(loss: float, examples: Sequence[Sequence[TokenPath]]) -> float | None:
    """The loss for each answer, from that for each token. None if there was no answer."""
    lengths = [len(path.completion) for paths in examples for path in paths]
    return loss * fmean(lengths) if lengths else None
