"""The slow loop's work: starting it, following it, and saying how it ended."""

import asyncio
from typing import Any

from habitd.daemon.cli.client import DaemonClient
from habitd.daemon.cli.terminal import Bar, note
from habitd.store.errors import HabitError, Unavailable

MENTOR_FAILED = "The mentor failed {failed} of {asked} times; last, {problem}."


async def train(
    client: DaemonClient, agent: str, minutes: float | None, bar: Bar
) -> dict[str, Any]:
    return await gated(client, "train", agent, bar, minutes=minutes)


async def gated(
    client: DaemonClient, work: str, agent: str, bar: Bar, **how: object
) -> dict[str, Any]:
    await client.control(work, agent=agent, **how)
    return _less_parts(await verdict(client, agent, bar))


async def practise(
    client: DaemonClient, agent: str, minutes: float | None, bar: Bar, *, train: bool
) -> dict[str, Any]:
    await client.control("practice", agent=agent, minutes=minutes, train=train)
    ended = await verdict(client, agent, bar)
    return {**ended["practice"], **_less_parts(ended)}


async def evolve(
    client: DaemonClient, agent: str, minutes: float | None, bar: Bar
) -> dict[str, Any]:
    await client.control("evolve", agent=agent, minutes=minutes)
    return dict((await verdict(client, agent, bar))["evolution"])


async def calibrate(client: DaemonClient, agent: str, bar: Bar) -> dict[str, Any]:
    await client.control("calibrate", agent=agent)
    return {"held_out": (await verdict(client, agent, bar))["held_out"]}


def _less_parts(verdict: dict[str, Any]) -> dict[str, Any]:
    return {
        key: value for key, value in verdict.items() if key not in ("practice", "evolution", "job")
    }


async def verdict(client: DaemonClient, agent: str, bar: Bar) -> dict[str, Any]:
    told = False
    while cycle := await client.control("cycle", agent=agent):
        if cycle["estimate"] and not told:
            note(describe_estimate(cycle["estimate"]))
            told = True
        if cycle["error"]:
            raise HabitError(cycle["error"])
        if cycle["verdict"]:
            return dict(cycle["verdict"])
        bar(cycle["stage"], cycle["done"])
        await asyncio.sleep(0.5)
    raise Unavailable("the daemon restarted during the cycle")


def describe_estimate(estimate: dict[str, Any]) -> str:
    source = "as in its last cycle" if estimate["measured"] else "by calculation"
    return (
        "Training {millions:,.0f}M parameters on the {device} needs about {gigabytes} GB and "
        "{minutes:g} minutes, and then the gate. A pass over the examples takes about "
        "{pass_minutes:g} minutes, {source}."
    ).format(**estimate, millions=estimate["parameters"] / 1e6, source=source)


def describe_verdict(verdict: dict[str, Any]) -> str:
    if not verdict["adapter"]:
        return f"No adapter was trained: {verdict['reason']}."
    fate = "is now served" if verdict["promoted"] else "was refused"
    lines = [f"Adapter {verdict['adapter']} {fate}. It {verdict['reason']}."]
    for name, part in verdict["training"].get("parts", {}).items():
        lines.append(f"  {name}: {'' if part['ran'] else 'skipped, '}{part['detail']}")
    for name, one in verdict["training"].get("abilities", {}).items():
        measured = (
            "" if one["teacher"] is None else "teacher {teacher:.2f}, student {student:.2f}; "
        )
        fate = "skipped, {skipped}" if one["skipped"] else "distilled in {steps} steps"
        lines.append(f"  {name}: {(measured + fate).format(**one)}")
    if retriever := verdict["training"].get("retriever"):
        fate = "is now served" if retriever.get("kept") else "is not served"
        lines.append(f"A tuned retriever {fate}: {retriever['reason']}.")
    if verdict["archived"]:
        lines.append(f"It does without {len(verdict['archived'])} notes, which are archived.")
    return "\n".join(lines)


def describe_practice(report: dict[str, Any]) -> str:
    lines = [
        "Invented {invented} tasks in {environment}; dropped {duplicates} duplicates, and "
        "{unconfirmed} that a replay did not confirm.".format(**report)
    ]
    if (mentor := report.get("mentor")) and mentor["failed"]:
        lines.append(MENTOR_FAILED.format(**mentor))
    return "\n".join([*lines, describe_verdict(report)])
