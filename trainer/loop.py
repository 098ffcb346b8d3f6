"""Train on verified answers, reinforce if there are tasks for that, and then distil.

Only a teacher that has something that verified answers lack is asked. OPD-Evolver distils from the
frozen base from the first step. At this size that teacher makes little of its hindsight, so here
the teacher is the warmed-up student itself, or a larger model.
"""

import itertools
import random
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from habitd.daemon.config.job import OnProgress, Progress, Stage, TrainingJob
from habitd.daemon.config.report import OpenTasksReport, TrainingReport
from habitd.daemon.models.teacher import teacher_files
from habitd.trainer.distill.curriculum import Curriculum, sft_examples
from habitd.trainer.distill.losses import Target
from habitd.trainer.distill.open_lessons import OpenLessons, clusters
from habitd.trainer.distill.open_teacher import OpenTeacher
from habitd.trainer.distill.teachers import AnswerTeacher, DecisionTeacher, Teacher, TeacherEval
from habitd.trainer.distributed import SINGLE_PROCESS, ProcessGroup
from habitd.trainer.model.packing import TokenPath
from habitd.trainer.model.sampler import Sampler
from habitd.trainer.model.student import Student
from habitd.trainer.model.tokens import TokenPrompter
from habitd.trainer.model.updates import LossTerm, Updater
from habitd.trainer.pace import Pace
from habitd.trainer.rl.grpo import RATE_SHARE
from habitd.trainer.rl.stages import Stages
from habitd.trainer.rl.trainer import GrpoTrainer

STEPS_PER_CHECK, FEWEST_CHECKS, MOST_CHECKS = 3, 4, 256  # cases on which a teacher is measured
CHECKING = 0.3  # the most of the time left that goes to measuring the teachers
OPEN_PASSES = 6  # at most
LEAST_OPEN_RATE = 0.25  # of the learning rate, where open tasks are few beside the examples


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
    larger = teacher_files(recipe.teacher, job.base) if recipe.teacher and job.open_tasks else None
    end = clock() + (1 - job.done) * seconds
    first = seconds * (1 - recipe.distill_share) if job.open_tasks else seconds
    pace = Pace(clock, first, recipe.passes, job.done)
    sampler, updater = Sampler(job, student, folder, rng), Updater(student, processes)
    run = _Run(job, student, prompter, sampler, updater, folder, rng, report, clock, processes)
    trained = run.on_verified(pace, begin)
    if not job.open_tasks:
        return trained
    pace = Pace(clock, end - clock(), min(recipe.passes, OPEN_PASSES), fewest_steps=1)
    return trained.model_copy(update={"open_tasks": run.on_open(pace, larger)})


@dataclass(frozen=True)
class _Run:
    job: TrainingJob
    student: Student
    prompter: TokenPrompter
    sampler: Sampler
    updater: Updater
    folder: Path
    rng: random.Random
    report: OnProgress
    clock: Callable[[], float]
    processes: ProcessGroup

    def on_verified(self, pace: Pace, begin: Callable[[float], Stage] | None) -> TrainingReport:
        """Verified answers throughout; late, also GRPO and then the abilities' teachers."""
        job, student, prompter, processes = self.job, self.student, self.prompter, self.processes
        recipe, batch = job.recipe, max(job.recipe.batch, processes.size)
        curriculum = Curriculum(job.examples, recipe.rehearsal, random.Random(recipe.seed))
        answers = AnswerTeacher(job, student, prompter, self.sampler, self.rng)
        teachers: dict[str, Teacher] = {"use": answers} if "answers" in recipe.distill_from else {}
        for ability in ("select", "write", "maintain"):
            if getattr(job.spec, ability):
                cases = [case for case in job.quizzes if case.ability == ability]
                teachers[ability] = DecisionTeacher(cases, student, prompter.template, self.rng)
        evals: dict[str, TeacherEval] = {}
        steps = Counter[str]()  # of distilling, by ability
        turns: Iterator[str] = iter(())
        losses, distilling = list[float](), 1 - recipe.distill_share

        grpo = GrpoTrainer(job, student, prompter, self.sampler, self.folder, self.rng)
        with closing(grpo):
            stages = begin and job.staged and Stages(grpo, student, prompter, self.sampler, begin)
            while (done := pace.done) < 1:
                if teachers and not evals and done >= distilling:
                    evals = self._measure(teachers, pace)
                    turns = itertools.cycle([n for n, one in evals.items() if not one.skipped])

                stage, groups = "warming up", list[Sequence[LossTerm]]()
                sampling = distilling - recipe.reinforce_share <= done < distilling
                if taught := next(turns, None):
                    stage, groups = "distilling", [*teachers[taught].loss_terms()]
                    steps[taught] += 1
                elif grpo.ready and sampling:
                    stage = "reinforcing"
                    groups = [*(stages.loss_terms(done) if stages else grpo.loss_terms())]
                drawn = [curriculum.next() for _ in range(max(batch - (stage != "warming up"), 1))]
                supervised = [sft_examples(one, prompter) for one in processes.shard(drawn)]
                groups[:0] = ([*map(Target, paths)] for paths in supervised)
                # By the job alone, as all processes must take the same step.
                share = RATE_SHARE if sampling and job.reinforced and not job.staged else 1
                losses.append(self.updater.step(groups, share * recipe.learning_rate * pace.rate))

                # Rollouts still gain when every verified answer is known by heart.
                watched = stage == "warming up" and not job.reinforced
                pace.advance(curriculum.passes, _each(losses[-1], supervised) if watched else None)
                self._announce(stage, pace)

        untested = "no time was left for distilling"
        evals = evals or {n: TeacherEval.unmeasured(t, untested) for n, t in teachers.items()}
        if "use" not in teachers:
            evals["use"] = TeacherEval.unmeasured(answers, "verified answers are taught outright")
        return TrainingReport(
            steps=len(losses),
            examples=curriculum.covered,
            fresh=len(curriculum.fresh),
            rehearsed=curriculum.rehearsed,
            passes=round(curriculum.passes, 2),
            loss=round(fmean(losses[-10:]), 4),
            ended=pace.ended,
            abilities={n: one.model_copy(update={"steps": steps[n]}) for n, one in evals.items()},
            **answers.counts,
            **({"reinforcement": grpo.report()} if job.reinforced else {}),
        )

    def on_open(self, pace: Pace, larger: tuple[Path, Path] | None) -> OpenTasksReport:
        """Distils on the tasks that have no verified answer, with a rate that rises anew."""
        job, processes = self.job, self.processes
        if processes.broadcast(pace.seconds_left <= 0):
            return OpenTasksReport(ended="no time was left for it")
        share = min(max(len(job.open_tasks) / len(job.examples), LEAST_OPEN_RATE), 1)
        every = clusters(job, self.prompter)
        teacher = OpenTeacher(job, self.student, self.prompter, self.folder, larger)
        own = processes.shard(every) or every
        lessons = OpenLessons(own, teacher, self.prompter, self.sampler, self.rng)
        while pace.done < 1:
            self.updater.step(lessons.loss_terms(), share * job.recipe.learning_rate * pace.rate)
            pace.advance(lessons.passes, None)
            self._announce("distilling", pace)
        counts = sum(processes.gather(lessons.counts), Counter[str]())
        passes = round(lessons.passes, 2)
        return OpenTasksReport(steps=pace.steps, passes=passes, ended=pace.ended, **counts)

    def _measure(self, teachers: Mapping[str, Teacher], pace: Pace) -> dict[str, TeacherEval]:
        self.report(Progress(stage="testing the teachers", done=pace.done))
        checks = min(max(pace.steps // STEPS_PER_CHECK, FEWEST_CHECKS), MOST_CHECKS)
        each = CHECKING * pace.seconds_left / len(teachers)
        evals = {n: TeacherEval.of(one, checks, each, self.clock) for n, one in teachers.items()}
        return self.processes.broadcast(evals)

    def _announce(self, stage: str, pace: Pace) -> None:
        """Has all processes agree on how far the job is, and reports that."""
        pace.done = self.processes.broadcast(pace.done)
        self.report(Progress(stage=stage, done=min(pace.done, 1)))


def _each(loss: float, examples: Sequence[Sequence[TokenPath]]) -> float | None:
    """The loss for each answer, from that for each token. None if there was no answer."""
    lengths = [len(path.completion) for paths in examples for path in paths]
    return loss * fmean(lengths) if lengths else None
