"""Which parts of a cycle ran, and which were skipped and why."""

from collections import Counter

from habitd.daemon.config.job import TrainingJob
from habitd.daemon.config.report import (
    CoevolutionReport,
    GrpoReport,
    OpenTasksReport,
    PartReport,
    TrainingReport,
)
from habitd.store.reader import Reader


def with_parts(figures: TrainingReport, job: TrainingJob, reader: Reader) -> TrainingReport:
    parts = _sources(job, reader) | {
        "distillation": distillation(figures.open_tasks),
        "grpo": _grpo(figures.reinforcement),
        "knowledge": _knowledge(figures.knowledge),
        "contrast": _contrast(job, figures.reinforcement, figures.knowledge),
    }
    return figures.model_copy(update={"parts": parts})


def parts_of_exported(job: TrainingJob, reader: Reader) -> dict[str, PartReport]:
    elsewhere = _skipped("it needs the daemon, and this job ran elsewhere")
    return _sources(job, reader) | dict.fromkeys(("grpo", "knowledge", "contrast"), elsewhere)


def _sources(job: TrainingJob, reader: Reader) -> dict[str, PartReport]:
    tasks = reader.tasks_at([example.memory.seq for example in job.examples])
    unverified = {example.memory.seq for example in job.examples if example.memory.upstream}
    counts = Counter(
        "sandbox" if task.invention else "rewards" if task.expected is None else "corrections"
        for task in tasks
        if task.seq not in unverified
    )
    wording = {
        "corrections": ("expected answers", "none was given"),
        "rewards": ("answers", "none has only a reward to vouch for it"),
        "sandbox": ("invented tasks", "`habitd practice` invents them"),
    }
    upstream = {"upstream": _ran(f"{len(unverified)} of its answers")} if unverified else {}
    return upstream | {
        name: _ran(f"{counts[name]} {what}") if counts[name] else _skipped(f"no {what}; {why}")
        for name, (what, why) in wording.items()
    }


def distillation(taught: OpenTasksReport | None) -> PartReport:
    if not taught:
        return _skipped("no task without a verified answer is of a kind in `train.distill_from`")
    if not taught.steps:
        return _skipped(taught.ended)
    counts = {
        "with a comment": taught.comments,
        "with a rejected answer": taught.rewards,
        "with no feedback": taught.unanswered,
    }
    kinds = ", ".join(f"{count} {kind}" for kind, count in counts.items() if count)
    scored = f"the teacher scored {taught.distilled} of {taught.sampled} samples"
    return _ran(f"tasks: {kinds or 'none had an answer'}", scored if taught.sampled else None)


def _grpo(grpo: GrpoReport | None) -> PartReport:
    if not grpo:
        return _skipped("it needs invented tasks, or an `evolve.schedule`")
    if not grpo.groups:
        return _skipped(grpo.stopped or "no time was left for it")
    solved = f"{grpo.solved} of {grpo.rollouts} rollouts solved"
    return _ran(f"{grpo.groups} groups, {solved}, {grpo.updates} updates", grpo.stopped)


def _knowledge(knowledge: CoevolutionReport | None) -> PartReport:
    if not knowledge:
        return _skipped('`evolve.schedule` is "off"')
    if not knowledge.rounds:
        return _skipped(knowledge.stopped or "no time was left for a round")
    adopted = f"{knowledge.rounds} rounds adopted {len(knowledge.adopted)} notes"
    return _ran(adopted, knowledge.stopped)


def _contrast(
    job: TrainingJob, grpo: GrpoReport | None, knowledge: CoevolutionReport | None
) -> PartReport:
    if not knowledge:
        return _knowledge(None)
    if not job.spec.evolve.contrast:
        return _skipped("`evolve.contrast` is 0")
    if not knowledge.informed:
        return _skipped(f"in none of {knowledge.stages} stages did knowledge beat having none")
    if not grpo or not grpo.contrasted:
        return _skipped("rollouts did no better with the knowledge than without")
    return _ran(f"{grpo.contrasted} rollouts, in {knowledge.informed} stages")


def _ran(*details: str | None) -> PartReport:
    return PartReport(ran=True, detail="; ".join(filter(None, details)))


def _skipped(why: str) -> PartReport:
    return PartReport(ran=False, detail=why)
