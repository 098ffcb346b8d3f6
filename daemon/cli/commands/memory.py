"""Commands that inspect and edit an agent's memory."""

from collections.abc import Iterator
from typing import Annotated, Literal

import typer

from habitd.daemon.agent.payloads import (
    EditAction,
    MemoryDetail,
    MemoryEntry,
    NoteLevel,
    NoteReport,
    TaskFeedback,
    Trace,
)
from habitd.daemon.cli.client import DaemonClient
from habitd.daemon.cli.notes import WAIT, Wait, show_report
from habitd.daemon.cli.options import AgentName, AsJson, TaskId, call, show, through_core
from habitd.daemon.cli.terminal import table
from habitd.daemon.server.http import requests
from habitd.daemon.text import to_json

commands = typer.Typer()
memory = typer.Typer(help="Inspect and edit what an agent remembers.", no_args_is_help=True)
commands.add_typer(memory, name="memory")

MemoryId = Annotated[str, typer.Argument(metavar="MEMORY", help="An id such as m12.")]
Level = Literal["trajectory", "rule", "tip", "skill", "tool"]


@memory.command("list")
def list_(
    context: typer.Context,
    agent: AgentName,
    level: Annotated[Level | None, typer.Option(help="Only this level.")] = None,
    search: Annotated[str | None, typer.Option(help="Only those that bear on this text.")] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Also those that are not in use.")
    ] = False,
    invented: Annotated[
        bool, typer.Option("--invented", help="Only the tasks that the agent set itself.")
    ] = False,
    limit: Annotated[int | None, typer.Option(min=1, help="No more than this many.")] = None,
    as_json: AsJson = False,
) -> None:
    """Memories with their measured values."""
    request = requests.ListMemories(
        agent=agent,
        level=level,
        search=search,
        everything=everything,
        invented=invented,
        limit=limit,
    )
    entries = call(context, request)
    if as_json or not entries:
        show(entries, as_json, f"{agent} has no such memories.")
        return
    rows = ((e["id"], _level(e), _state(e), _value(e), e["picked"], _text(e)) for e in entries)
    table(("id", "level", "state", "value", "picked", "text"), rows)


@memory.command("show")
def show_(context: typer.Context, agent: AgentName, id: MemoryId, as_json: AsJson = False) -> None:
    """One memory, with the feedback behind it."""
    entry = call(context, requests.ShowMemory(agent=agent, id=id))
    as_edited = [f"  as JSON: {to_json(entry['rules'])}"] if "rules" in entry else []
    show(entry, as_json, *_describe_memory(entry), *as_edited)


@memory.command()
def add(
    context: typer.Context,
    agent: AgentName,
    text: Annotated[str, typer.Argument(help="What the agent should know.")],
    level: Annotated[NoteLevel, typer.Option(help="A warning, or a procedure.")] = "tip",
    pin: Annotated[bool, typer.Option("--pin", help="Show it with every task.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only try it on history.")] = False,
    wait: Wait = WAIT,
    as_json: AsJson = False,
) -> None:
    """Add a rule, a tip or a skill. It counts at once."""
    if not dry_run:
        _save(
            context, requests.AddNote(agent=agent, text=text, level=level, pin=pin), wait, as_json
        )
        return
    report = call(context, requests.TryNote(agent=agent, text=text, level=level))
    show({"note": report}, as_json, "Nothing was added.")
    show_report(None if as_json else report)


@memory.command("edit")
def edit_(
    context: typer.Context,
    agent: AgentName,
    id: MemoryId,
    text: Annotated[str, typer.Argument(help="Its new words, or a rule's JSON.")],
    wait: Wait = WAIT,
    as_json: AsJson = False,
) -> None:
    """Put a new rule, tip or skill in a note's place."""
    _save(context, requests.RewriteNote(agent=agent, id=id, text=text), wait, as_json)


def _save(
    context: typer.Context,
    request: requests.AddNote | requests.RewriteNote,
    wait: float,
    as_json: bool,
) -> None:
    async def work(client: DaemonClient) -> tuple[MemoryDetail, NoteReport]:
        id = (await client.call(request))["id"]
        report = await client.call(requests.TryNote(agent=request.agent, id=id, wait=wait))
        settled = requests.ShowMemory(agent=request.agent, id=report["id"] or id)
        return await client.call(settled), report

    entry, report = through_core(context, work)
    show({**entry, "note": report}, as_json, *_describe_memory(entry))
    show_report(None if as_json else report)


def _add_edit(action: EditAction, help: str) -> None:
    @memory.command(action, help=help)
    def edit(
        context: typer.Context, agent: AgentName, id: MemoryId, as_json: AsJson = False
    ) -> None:
        entry = call(context, requests.EditMemory(agent=agent, id=id, action=action))
        show(entry, as_json, *_describe_memory(entry))


_add_edit("pin", "Keep a memory whatever its value. A tip or skill is then shown with every task.")
_add_edit("unpin", "Undo a pin.")
_add_edit("retire", "Stop using a memory. It stays in the log.")
_add_edit("restore", "Bring back a memory that is not in use, and measure it anew.")


@memory.command()
def maintain(
    context: typer.Context,
    agent: AgentName,
    replays: Annotated[
        int, typer.Option(min=0, help="How many tasks to run with a memory and without it.")
    ] = 48,
    as_json: AsJson = False,
) -> None:
    """Measure memories now, retire the harmful, and merge those that repeat others."""
    line = "Replayed {replayed}, looked up {looked_up}, merged {merged}, retired {retired}."
    done = call(context, requests.Maintain(agent=agent, replays=replays))
    show(done, as_json, line.format(**done))


@commands.command()
def why(
    context: typer.Context,
    agent: AgentName,
    id: TaskId,
    as_json: AsJson = False,
) -> None:
    """Trace an answer to its steps, its memories, the feedback behind those, and its adapter."""

    async def work(client: DaemonClient) -> Trace:
        task = await client.call(requests.ResolveTask(agent=agent, id=id))
        return await client.call(requests.Why(agent=agent, id=task))

    trace = through_core(context, work)
    show(trace, as_json, *_describe_trace(trace))


def _describe_trace(trace: Trace) -> Iterator[str]:
    yield f"Task {_describe_task(trace)}"
    for step in trace["steps"]:
        result = "no result" if step["result"] is None else to_json(step["result"])
        verb = "failed" if step["failed"] else "gave"
        yield f"  {step['tool']} {to_json(step['arguments'])} {verb} {result}"
    if not trace["route"]:
        yield "It has not been answered."
        return
    output = trace["error"] or to_json(trace["output"])
    sureness = "" if trace["route"] == "upstream" else f", confidence {trace['confidence']:.2f}"
    yield f"Answer ({trace['route']}{sureness}): {output}"
    if trace.get("fallback"):
        yield "Fallback: upstream was unavailable, so the error bound does not cover this answer."
    if trace["out_of_scope"]:
        yield "Out of scope: the input is unlike the agent's examples, labels and tools."
    origin = ", now {state}, from {tasks} tasks; it {reason}"
    if trace["encoder"]:
        yield ("Encoder: {encoder}" + origin).format(**trace["encoder"])
    yield (
        ("Adapter: {adapter}" + origin).format(**trace["adapter"])
        if trace["adapter"]
        else "Adapter: none"
    )
    for entry in trace["memories"]:
        yield from _describe_memory(entry)
    for unused in trace.get("not_applied", ()):
        yield f"Not applied: {unused['memory']}, the lesson for this input: {unused['reason']}"
    for gap in trace["left_out"]:
        text = "the input" if gap["of"] == "input" else gap["of"]
        yield f"Left out of the prompt: characters {gap['start'] + 1} to {gap['end']} of {text}."
    yield f"{len(trace['passed_over'])} other memories were recalled and not shown."


def _describe_memory(entry: MemoryDetail) -> Iterator[str]:
    yield f"{entry['id']} ({_level(entry)}, {_state(entry)}): {_text(entry)}"
    if "rule" in entry and entry["rule"] != entry["text"]:
        yield f"  from your words: {entry['text']}"
    replays = ", fixed {fixed} and broke {broke} of {replays} replays" if entry["replays"] else ""
    usage = ("picked for {picked} graded tasks" + replays).format(**entry)
    if "rule" not in entry:
        yield f"  value {_value(entry)}; {usage}"
    if entry["reason"] and entry["state"] != "live":
        yield f"  {entry['state']}: {entry['reason']}"
    for source in entry["sources"]:
        yield f"  from task {_describe_task(source)}"


def _describe_task(task: TaskFeedback) -> str:
    feedback = {"reward": task["reward"], "expected": task["expected"], "comment": task["comment"]}
    parts = [f"{name} {to_json(value)}" for name, value in feedback.items() if value is not None]
    parts += ["invented in practice"] if task["invented"] else []
    return "; ".join([f"{task['id']}: {to_json(task['input'])}", *parts])


def _level(entry: MemoryEntry) -> str:
    if entry["author"] == "upstream":
        return "upstream's, unverified"
    return "invented" if entry["invented"] else "rule" if "rule" in entry else entry["level"]


def _state(entry: MemoryEntry) -> str:
    if entry["into"]:
        return f"merged into {entry['into']}"
    return "pinned" if entry["pinned"] and entry["state"] == "live" else entry["state"]


def _value(entry: MemoryEntry) -> str:
    return "unmeasured" if entry["value"] is None else f"{entry['value']:+.2f}"


def _text(entry: MemoryEntry) -> str:
    return (
        f"{entry['text']} -> {to_json(entry['answer'])}"
        if "answer" in entry
        else entry.get("rule", entry["text"])
    )
