"""Imports, learns from and evaluates rows, a few to a request so that progress shows."""

import asyncio
import statistics
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from habitd.daemon.agent.payloads import Arm, Score
from habitd.daemon.cli.client import DaemonClient
from habitd.daemon.cli.terminal import Bar, if_stopped
from habitd.daemon.models.base import BATCH
from habitd.daemon.server.http import requests
from habitd.daemon.stats import wilson_interval
from habitd.daemon.tasks.formats.found import Found
from habitd.daemon.tasks.formats.rows import Rows
from habitd.store.errors import HabitError, NotFound, Unavailable

CHUNK = 100
PREVIEW = 5
CURVE_POINTS = 10
TIMED = 25  # rows that are scored one at a time, as live tasks would be; the others go in batches


async def import_rows(
    client: DaemonClient, agent: str, rows: Rows, bar: Bar, *, dry_run: bool = False
) -> dict[str, Any]:
    rows = rows.for_output(await client.call(requests.GetOutputFormat(agent=agent)))
    counts, taken, rejected = {"imported": 0, "duplicates": 0}, list[Found](), [*rows.rejected]

    async def send(batch: list[Found]) -> None:
        sent = [found.row for found in batch]
        reply = await client.call(requests.ImportExamples(agent=agent, rows=sent, dry_run=dry_run))
        counts["imported"] += reply["imported"]
        counts["duplicates"] += reply["duplicates"]
        taken.extend(found for at, found in enumerate(batch) if at not in reply["errors"])
        rejected.extend(batch[at].rejected(error) for at, error in reply["errors"].items())

    def kept() -> str:
        return (
            f"{0 if dry_run else len(taken)} of {len(rows.good)} rows were kept. "
            "The same command again adds the others."
        )

    with if_stopped(kept):
        for batch in rows.batches(CHUNK):
            bar("checking" if dry_run else "importing", len(taken) / len(rows.good))
            sending = asyncio.create_task(send(batch))
            try:
                await asyncio.shield(sending)
            finally:  # after Ctrl-C too, so that the count is true
                await sending
    first = ({"line": one.line, **one.row} for one in taken[:PREVIEW])
    preview = {"preview": [*first]} if dry_run else {}
    return {**counts, **_reading(replace(rows, rejected=rejected)), **preview}


async def learn(
    client: DaemonClient, agent: str, rows: Rows, bar: Bar, *, reveal: bool, tries: int = 1
) -> dict[str, Any]:
    """Wrong rows are tried again after all the others, when memory has more to offer."""
    rows, rounds = await _accepted(client, agent, rows), list[list[bool]]()
    wrong = [found.row for found in rows.good]
    with if_stopped(lambda: f"It had learnt from {len(rounds[0])} of {len(rows.good)} rows."):
        while wrong and len(rounds) < tries:
            rounds.append([])
            for row in wrong:
                bar("trying again" if rounds[1:] else "learning", len(rounds[-1]) / len(wrong))
                request = requests.Learn(agent=agent, row=row, reveal=reveal)
                rounds[-1].append(await client.call(request))
            wrong = [row for row, solved in zip(wrong, rounds[-1], strict=True) if not solved]
    right = rounds[0]
    points = min(CURVE_POINTS, len(right))
    parts = (
        right[len(right) * n // points : len(right) * (n + 1) // points] for n in range(points)
    )
    curve = [round(statistics.fmean(part), 4) for part in parts]
    return {
        "rows": len(right),
        "correct": statistics.fmean(right),
        "curve": curve,
        "solved": 1 - len(wrong) / len(right),
        **_reading(rows),
    }


async def evaluate(
    client: DaemonClient, agent: str, rows: Rows, arms: Sequence[Arm], bar: Bar
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The summary, and each row's score under each arm."""
    rows, summary, details = await _accepted(client, agent, rows), {}, []
    lines = rows.good
    batches = [[line] for line in lines[:TIMED]]
    batches += [lines[start : start + BATCH] for start in range(TIMED, len(lines), BATCH)]
    for arm in arms:
        scores: list[Score] = []
        for batch in batches:
            bar(f"scoring {arm}", len(scores) / len(lines))
            asked = [found.row for found in batch]
            scores += await client.call(requests.Evaluate(agent=agent, rows=asked, arm=arm))
        summary[arm] = summarise(scores)
        for found, score in zip(lines, scores, strict=True):
            details.append({"line": found.line, "arm": arm, **score.model_dump()})
    return {"rows": len(rows.good), "arms": summary, **_reading(rows)}, details


def summarise(scores: Sequence[Score]) -> dict[str, float]:
    right = sum(score.correct for score in scores)
    low, high = wilson_interval(right, len(scores))
    return {
        "correct": right / len(scores),
        "low": round(low, 4),
        "high": round(high, 4),
        "p50_ms": round(statistics.median(score.ms or 0 for score in scores[:TIMED]), 1),
        "prompt_tokens": round(statistics.fmean(score.prompt_tokens for score in scores), 1),
    }


async def _accepted(client: DaemonClient, agent: str, rows: Rows) -> Rows:
    """Sorts out the rows that this agent cannot take, before any time is spent on the others."""
    rows = rows.for_output(await client.call(requests.GetOutputFormat(agent=agent)))
    accepted = replace(rows, good=[], rejected=[*rows.rejected])
    for found in rows.good:
        try:
            await client.call(requests.CheckExample(agent=agent, row=found.row))
            accepted.good.append(found)
        except (NotFound, Unavailable):
            raise
        except HabitError as error:
            accepted.rejected.append(found.rejected(error))
    if not accepted.good:
        causes = (f"line {line}: {cause}" for line, cause in sorted(accepted.bad.items()))
        raise HabitError(f"no row is usable; {next(causes, f'all {rows.skipped} were skipped')}")
    return accepted


def _reading(rows: Rows) -> dict[str, Any]:
    """What a report says of the file."""
    rejected = sorted(rows.rejected, key=lambda found: (found.line, found.record or 0))
    return {
        "rejected": len(rejected),
        "errors": [{"line": found.line, "error": found.fault} for found in rejected],
        "skipped": rows.skipped,
        "notices": rows.notices,
    }
