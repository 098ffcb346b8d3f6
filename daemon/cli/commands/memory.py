"""Commands that inspect and edit an agent's memory."""

from enum import StrEnum
from typing import Annotated, Any

import typer

from habitd.daemon.cli.options import AgentName, AsJson, show, through_core
from habitd.daemon.cli.terminal import say, table
from habitd.daemon.text import to_json

commands = typer.Typer()
memory = typer.Typer(help="Inspect and edit what an agent remembers.", no_args_is_help=True)
commands.add_typer(memory, name="memory")

MemoryId = Annotated[str, typer.Argument(metavar="MEMORY", help="An id such as m12.")]


class Level(StrEnum):
    trajectory = "trajectory"
    tip = "tip"
    skill = "skill"
    tool = "tool"


class Written(StrEnum):
    tip = "tip"
    skill = "skill"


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

    def for_people(entries: list[dict[str, Any]]) -> None:
        if not entries:
            say(f"{agent} has no such memories.")
            return
        table(
            ("id", "level", "state", "value", "picked", "text"),
            ((e["id"], _level(e), _state(e), _value(e), e["picked"], _text(e)) for e in entries),
        )

    asked = {"level": level, "search": search, "everything": everything, "limit": limit}
    show(
        _control(context, "memories", agent=agent, invented=invented, **asked), as_json, for_people
    )


@memory.command("show")
def show_(context: typer.Context, agent: AgentName, id: MemoryId, as_json: AsJson = False) -> None:
    """One memory, with the feedback behind it."""
    show(_control(context, "memory", agent=agent, id=id), as_json, _say_memory)


@memory.command()
def add(
    context: typer.Context,
    agent: AgentName,
    text: Annotated[str, typer.Argument(help="What the agent should know.")],
    level: Annotated[Written, typer.Option(help="A warning, or a procedure.")] = Written.tip,
    pin: Annotated[bool, typer.Option("--pin", help="Show it with every task.")] = False,
    as_json: AsJson = False,
) -> None:
    """Add a tip or a skill. It counts at once."""
    entry = _control(context, "add", agent=agent, text=text, level=level, pin=pin)
    show(entry, as_json, _say_memory)


def _tending(action: str, help: str) -> None:
    @memory.command(action, help=help)
    def tend(
        context: typer.Context, agent: AgentName, id: MemoryId, as_json: AsJson = False
    ) -> None:
        show(_control(context, "tend", agent=agent, id=id, action=action), as_json, _say_memory)


_tending("pin", "Keep a memory whatever its value. A tip or skill is then shown with every task.")
_tending("unpin", "Undo a pin.")
_tending("retire", "Stop using a memory. It stays in the log.")
_tending("restore", "Bring back a memory that is not in use, and measure it anew.")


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
    done = _control(context, "maintain", agent=agent, replays=replays)
    show(done, as_json, lambda _: say(line.format(**done)))


@commands.command()
def why(
    context: typer.Context,
    agent: AgentName,
    id: Annotated[str, typer.Argument(help="The task's id.")],
    as_json: AsJson = False,
) -> None:
    """Trace an answer to its steps, its memories, the feedback behind those, and its adapter."""

    def for_people(trace: dict[str, Any]) -> None:
        say(f"Task {_graded(trace)}")
        for step in trace["steps"]:
            result = "no result" if step["result"] is None else to_json(step["result"])
            verb = "failed" if step["failed"] else "gave"
            say(f"  {step['tool']} {to_json(step['arguments'])} {verb} {result}")
        if not trace["route"]:
            say("It has not been answered.")
            return
        output = trace["error"] or to_json(trace["output"])
        say(f"Answer ({trace['route']}, confidence {trace['confidence']:.2f}): {output}")
        adapter = "{adapter}, now {state}, from {tasks} tasks; it {reason}"
        say(f"Adapter: {adapter.format(**trace['adapter']) if trace['adapter'] else 'none'}")
        for entry in trace["memories"]:
            _say_memory(entry)
        say(f"{len(trace['passed_over'])} other memories were recalled and not shown.")

    show(_control(context, "why", agent=agent, id=id), as_json, for_people)


def _control(context: typer.Context, method: str, **arguments: object) -> Any:
    return through_core(context, lambda client: client.control(method, **arguments))


def _say_memory(entry: dict[str, Any]) -> None:
    say(f"{entry['id']} ({_level(entry)}, {_state(entry)}): {_text(entry)}")
    replays = ", fixed {fixed} and broke {broke} of {replays} replays" if entry["replays"] else ""
    usage = ("picked for {picked} graded tasks" + replays).format(**entry)
    say(f"  value {_value(entry)}; {usage}")
    if entry["reason"] and entry["state"] != "live":
        say(f"  {entry['state']}: {entry['reason']}")
    for source in entry["sources"]:
        say(f"  from task {_graded(source)}")


def _graded(task: dict[str, Any]) -> str:
    given = (name for name in ("reward", "expected", "comment") if task[name] is not None)
    said = [f"{name} {to_json(task[name])}" for name in given]
    said += ["invented in practice"] if task["invented"] else []
    return "; ".join([f"{task['id']}: {to_json(task['input'])}", *said])


def _level(entry: dict[str, Any]) -> str:
    return "invented" if entry["invented"] else str(entry["level"])


def _state(entry: dict[str, Any]) -> str:
    if entry["into"]:
        return f"merged into {entry['into']}"
    return "pinned" if entry["pinned"] and entry["state"] == "live" else str(entry["state"])


def _value(entry: dict[str, Any]) -> str:
    return "unmeasured" if entry["value"] is None else f"{entry['value']:+.2f}"


def _text(entry: dict[str, Any]) -> str:
    return f"{entry['text']} -> {to_json(entry['answer'])}" if "answer" in entry else entry["text"]
