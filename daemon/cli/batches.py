"""Imports, learns from and evaluates rows, a few to a request so that progress shows."""

import statistics
from collections.abc import Sequence
from itertools import islice
from typing import Any

from habitd.daemon.agent.payloads import Arm, Score
from habitd.daemon.cli.client import DaemonClient
from habitd.daemon.cli.terminal import Bar
from habitd.daemon.models.base import BATCH
from habitd.daemon.server.http import requests
from habitd.daemon.stats import wilson_interval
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
    errors, imported, duplicates = dict(rows.bad), 0, 0
    size = max(len(rows.good), 1) if dry_run else CHUNK  # one request sees a file's repeats
    for start in range(0, len(rows.good), size):
        bar("checking" if dry_run else "importing", start / len(rows.good))
        chunk = rows.good[start : start + size]
        sent = [found.row for found in chunk]
        counts = await client.call(requests.ImportExamples(agent=agent, rows=sent, dry_run=dry_run))
        imported += counts["imported"]
        duplicates += counts["duplicates"]
        errors |= {chunk[place].line: error for place, error in counts["errors"].items()}
    taken = ({"line": one.line, **one.row} for one in rows.good if one.line not in errors)
    preview = {"preview": [*islice(taken, PREVIEW)]} if dry_run else {}
    return {"imported": imported, "duplicates": duplicates, **_rejections(errors), **preview}


async def learn(
    client: DaemonClient, agent: str, rows: Rows, bar: Bar, *, reveal: bool, tries: int = 1
) -> dict[str, Any]:
    """Wrong rows are tried again after all the others, when memory has more to offer."""
    rows, rounds = await _accepted(client, agent, rows), list[list[bool]]()
    wrong = [found.row for found in rows.good]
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
        **_rejections(rows.bad),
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
    return {"rows": len(rows.good), "arms": summary, **_rejections(rows.bad)}, details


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
    accepted = Rows([], dict(rows.bad))
    for found in rows.good:
        try:
            await client.call(requests.CheckExample(agent=agent, row=found.row))
            accepted.good.append(found)
        except (NotFound, Unavailable):
            raise
        except HabitError as error:
            accepted.bad[found.line] = str(error)
    if not accepted.good:
        line, cause = min(accepted.bad.items())
        raise HabitError(f"no row is usable; line {line}: {cause}")
    return accepted


def _rejections(errors: dict[int, str]) -> dict[str, Any]:
    listed = [{"line": line, "error": error} for line, error in sorted(errors.items())]
    return {"rejected": len(errors), "errors": listed}
