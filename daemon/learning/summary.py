"""What a cycle ran, and what it skipped and why."""

from collections import Counter
from typing import Any

from habitd.daemon.config.job import TrainingJob
from habitd.store.reader import Reader

Part = tuple[bool, str]


def account(job: TrainingJob, figures: dict[str, Any], reader: Reader) -> dict[str, Any]:
    tasks = reader.tasks_at([example.memory.seq for example in job.examples])
    sources = Counter(
        "sandbox" if task.invention else "rewards" if task.expected is None else "corrections"
        for task in tasks
    )
    grpo, knowledge = figures.get("reinforcement"), figures.get("knowledge")
    parts = {
        "corrections": _taught(sources["corrections"], "expected answers", "none was given"),
        "rewards": _taught(sources["rewards"], "answers", "none has only a reward to vouch for it"),
        "sandbox": _taught(sources["sandbox"], "invented tasks", "`habitd practice` invents them"),
        "grpo": _grpo(grpo),
        "knowledge": _knowledge(knowledge),
        "contrast": _contrast(job, grpo, knowledge),
    }
    return {name: {"ran": ran, "detail": detail} for name, (ran, detail) in parts.items()}


def of_shipped(job: TrainingJob, reader: Reader) -> dict[str, Any]:
    left = {"ran": False, "detail": "it needs the daemon, and this job ran elsewhere"}
    return account(job, {}, reader) | dict.fromkeys(("grpo", "knowledge", "contrast"), left)


def _taught(count: int, what: str, why_not: str) -> Part:
    return (True, f"{count} {what}") if count else (False, f"no {what}; {why_not}")


def _grpo(grpo: dict[str, Any] | None) -> Part:
    if not grpo:
        return False, "it needs invented tasks, or an `evolve.schedule`"
    if not grpo["groups"]:
        return False, grpo["stopped"] or "no time was left for it"
    tried = "{groups} groups, {solved} of {rollouts} rollouts solved, {updates} updates"
    return True, "; ".join(filter(None, (tried.format(**grpo), grpo["stopped"])))


def _knowledge(knowledge: dict[str, Any] | None) -> Part:
    if not knowledge:
        return False, '`evolve.schedule` is "off"'
    if not knowledge["rounds"]:
        return False, knowledge["stopped"] or "no time was left for a round"
    tried = f"{knowledge['rounds']} rounds adopted {len(knowledge['adopted'])} notes"
    return True, "; ".join(filter(None, (tried, knowledge["stopped"])))


def _contrast(
    job: TrainingJob, grpo: dict[str, Any] | None, knowledge: dict[str, Any] | None
) -> Part:
    if not knowledge:
        return _knowledge(None)
    if not job.spec.evolve.contrast:
        return False, "`evolve.contrast` is 0"
    if not knowledge["informed"]:
        return False, f"in none of {knowledge['stages']} stages did knowledge beat having none"
    if not grpo or not grpo["contrasted"]:
        return False, "rollouts did no better with the knowledge than without"
    return True, f"{grpo['contrasted']} rollouts, in {knowledge['informed']} stages"
