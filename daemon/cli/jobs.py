"""Starts a background job, follows it, and says how it ended."""

import asyncio
from collections.abc import Iterator
from typing import TypeVar

import typer

from habitd.daemon.cli.client import DaemonClient
from habitd.daemon.cli.options import with_progress
from habitd.daemon.cli.terminal import Bar, note
from habitd.daemon.config.report import Estimate, MentorReport
from habitd.daemon.learning.results import CycleResult, EvolutionResult, JobResult, PracticeResult
from habitd.daemon.server.http.requests import AgentRequest, GetJob
from habitd.store.errors import Conflict, HabitError, Unavailable

J = TypeVar("J", bound=JobResult)


def run(context: typer.Context, request: AgentRequest[None], kind: type[J]) -> J:
    return with_progress(context, lambda client, bar: follow(client, request, kind, bar))


async def follow(client: DaemonClient, request: AgentRequest[None], kind: type[J], bar: Bar) -> J:
    """Starts the job, and returns its result, which is of that kind."""
    await client.call(request)
    estimated = False
    while job := await client.call(GetJob(agent=request.agent)):
        if job.estimate and not estimated:
            note(describe_estimate(job.estimate))
            estimated = True
        if job.error:
            raise HabitError(job.error)
        if isinstance(job.result, kind):
            return job.result
        if job.result:
            raise Conflict("the job ended, and another has run since: see `habitd status`")
        bar(job.stage, job.done)
        await asyncio.sleep(0.5)
    raise Unavailable("the daemon restarted during the cycle")


def describe_estimate(cost: Estimate) -> str:
    source = "as in its last cycle" if cost.measured else "by calculation"
    return (
        f"Training {cost.parameters / 1e6:,.0f}M parameters on the {cost.device} needs about "
        f"{cost.gigabytes} GB and {cost.minutes:g} minutes. "
        f"A pass over the examples takes about {cost.pass_minutes:g} minutes, {source}."
    )


def describe_cycle(cycle: CycleResult) -> Iterator[str]:
    if (encoder := cycle.encoder) and encoder.id:
        fate = "is now served" if encoder.promoted else "was refused"
        yield f"Encoder {encoder.id} {fate}. It {encoder.reason}."
    elif encoder:
        yield f"No encoder was trained: {encoder.reason}."
    if not cycle.adapter:
        yield f"No adapter was trained: {cycle.reason}."
        return
    fate = "is now served" if cycle.promoted else "was refused" + " for now" * cycle.shadows
    yield f"Adapter {cycle.adapter} {fate}. It {cycle.reason}."
    if cycle.training.ended:
        yield f"  Training ended as {cycle.training.ended}."
    if cycle.training.fallback:
        yield f"  It was trained on the CPU, as {cycle.training.fallback}."
    for name, part in cycle.training.parts.items():
        yield f"  {name}: {'' if part.ran else 'skipped, '}{part.detail}"
    for name, one in cycle.training.abilities.items():
        fate = f"skipped, {one.skipped}" if one.skipped else f"distilled in {one.steps} steps"
        if one.teacher is not None:
            fate = f"teacher {one.teacher:.2f}, student {one.student:.2f}; {fate}"
        yield f"  {name}: {fate}"
    if cycle.archived:
        yield f"It does without {len(cycle.archived)} notes, which are archived."


def describe_practice(result: PracticeResult) -> Iterator[str]:
    tasks = result.tasks
    yield (
        f"Invented {tasks.invented} tasks in {tasks.environment}; dropped {tasks.duplicates} "
        f"duplicates, and {tasks.unconfirmed} that a replay did not confirm."
    )
    yield from _mentor_failures(tasks.mentor)
    yield from describe_cycle(result.cycle)


def describe_evolution(result: EvolutionResult) -> Iterator[str]:
    counts = f"{result.rounds} rounds tried {result.candidates} notes"
    yield f"{counts}, and adopted {len(result.adopted)}. It ended as {result.reason}."
    for update in result.updates:
        if update.adopted:
            yield (
                f"  An update corrected {update.corrected} of {update.errors} held-out errors, "
                f"and preserved {update.preserved} of {update.successes} successes."
            )
    if result.waiting:
        yield f"  {len(result.waiting)} more wait for a held-out task to show their gain."
    yield from _mentor_failures(result.mentor)


def _mentor_failures(mentor: MentorReport | None) -> Iterator[str]:
    if mentor and mentor.failed:
        yield f"The mentor failed {mentor.failed} of {mentor.asked} times; last, {mentor.problem}."
