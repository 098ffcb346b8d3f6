"""Imports, learns from and evaluates rows, a few to a request so that progress shows."""

import asyncio
import statistics
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from habitd.daemon.agent.payloads import Arm, Score
from habitd.daemon.cli.client import DaemonClient
from habitd.daemon.cli.terminal import Bar, if_stopped, note
from habitd.daemon.models.base import BATCH
from habitd.daemon.models.coverage import MULTILINGUAL
from habitd.daemon.server.http import requests
from habitd.daemon.stats import mean_interval, wilson_interval
from habitd.daemon.tasks.formats.found import Found
from habitd.daemon.tasks.formats.rows import Rows
from habitd.store.errors import HabitError, NotFound, Unavailable

T = TypeVar("T")

CHUNK = 100
PREVIEW = 5
CURVE_POINTS = 10
TIMED = 25  # rows that are scored one at a time, as live tasks would be; the others go in batches
OTHER_LANGUAGE = (
    "The embedder was not made for the language of these examples. In the config, under [model], "
    f'set: embedder = "{MULTILINGUAL}"'
)


async def import_rows(
    client: DaemonClient, agent: str, rows: Rows, bar: Bar, *, dry_run: bool = False
) -> dict[str, Any]:
    rows = rows.for_output(await client.call(requests.GetOutputFormat(agent=agent)))
    sample = [found.row["input"][:500] for found in rows.good[:: len(rows.good) // CHUNK + 1]]
    if not await client.call(requests.CoversLanguage(texts=sample)):
        note(OTHER_LANGUAGE)
        rows = replace(rows, notices=[*rows.notices, OTHER_LANGUAGE])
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
    rows = await _accepted(client, agent, rows)

    def request(batch: Sequence[Found], arm: Arm) -> requests.Evaluate:
        return requests.Evaluate(agent=agent, rows=[found.row for found in batch], arm=arm)

    scores = {arm: await _score(client, rows.good, request, arm, bar) for arm in arms}
    report, details = _report(scores, [{"line": found.line} for found in rows.good])
    return report | _reading(rows), details


async def evaluate_held_out(
    client: DaemonClient, agent: str, limit: int | None, arms: Sequence[Arm], bar: Bar
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """As `evaluate`, on the agent's own held-out tasks."""
    if not (ids := (await client.call(requests.ListHeldOut(agent=agent)))[:limit]):
        raise HabitError(
            f"{agent} has no held-out task yet: about one in seven verified answers is"
        )

    def request(batch: Sequence[str], arm: Arm) -> requests.EvaluateHeldOut:
        return requests.EvaluateHeldOut(agent=agent, memories=[*batch], arm=arm)

    scores = {arm: await _score(client, ids, request, arm, bar) for arm in arms}
    report, details = _report(scores, [{"memory": id} for id in ids])
    return report | _reading(Rows()), details


async def _score(
    client: DaemonClient,
    items: Sequence[T],
    request: Callable[[Sequence[T], Arm], requests.Request[list[Score]]],
    arm: Arm,
    bar: Bar,
) -> list[Score]:
    scores: list[Score] = []
    while (done := len(scores)) < len(items):
        bar(f"scoring {arm}", done / len(items))
        scores += await client.call(
            request(items[done : done + (1 if done < TIMED else BATCH)], arm)
        )
    return scores


def _report(
    scores: Mapping[Arm, Sequence[Score]], origins: Sequence[dict[str, Any]]
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    details = [
        {**origin, "arm": arm, **score.model_dump()}
        for arm, some in scores.items()
        for origin, score in zip(origins, some, strict=True)
    ]
    summary = {arm: summarise(some) for arm, some in scores.items()}
    return {"rows": len(origins), "metric": details[0]["metric"], "arms": summary}, details


def summarise(scores: Sequence[Score]) -> dict[str, Any]:
    right = sum(score.correct for score in scores)
    low, high = wilson_interval(right, len(scores))
    values = [score.value for score in scores]
    mean_low, mean_high = mean_interval(values)
    labels = sorted({score.expected_label for score in scores if score.expected_label})
    return {
        "correct": right / len(scores),
        "low": round(low, 4),
        "high": round(high, 4),
        "mean": statistics.fmean(values),
        "mean_low": round(mean_low, 4),
        "mean_high": round(mean_high, 4),
        "p50_ms": round(statistics.median(score.ms or 0 for score in scores[:TIMED]), 1),
        "prompt_tokens": round(statistics.fmean(score.prompt_tokens for score in scores), 1),
        "labels": {label: _summarise_label(label, scores) for label in labels},
    }


def _summarise_label(label: str, scores: Sequence[Score]) -> dict[str, Any]:
    """`correct` is of the rows that expect the label, and `precision` of those that got it."""
    expecting = [score for score in scores if score.expected_label == label]
    given = [score.correct for score in scores if score.label == label]
    others = Counter(score.label for score in expecting if score.label not in (label, None))
    return {
        "rows": len(expecting),
        "correct": statistics.fmean(score.correct for score in expecting),
        "precision": statistics.fmean(given) if given else None,
        "mistaken_for": max(others, key=others.__getitem__, default=None),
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
