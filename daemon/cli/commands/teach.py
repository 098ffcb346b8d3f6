"""Commands that give an agent tasks and feedback."""

import json
from typing import Annotated, Any, Literal

import typer

from habitd.daemon.agent.payloads import Preview, json_of
from habitd.daemon.cli import batches
from habitd.daemon.cli.client import DaemonClient
from habitd.daemon.cli.notes import WAIT, Wait, show_report
from habitd.daemon.cli.options import (
    AgentName,
    AsJson,
    Encoding,
    Expected,
    Fields,
    Input,
    Limit,
    RowsFile,
    Subject,
    TaskId,
    read_rows,
    show,
    through_core,
    with_progress,
)
from habitd.daemon.cli.terminal import note, note_rejections, say, say_json, table
from habitd.daemon.server.http import requests
from habitd.daemon.tasks.formats.columns import Columns
from habitd.store.errors import HabitError

commands = typer.Typer()


@commands.command()
def ask(
    context: typer.Context,
    agent: AgentName,
    text: Annotated[str, typer.Argument(help="The task.")],
    id: Annotated[
        str | None, typer.Option(help="The same id again gets the stored result.")
    ] = None,
    subject: Annotated[str | None, typer.Option(help="Whose data this is.")] = None,
    fields: Annotated[
        bool, typer.Option("--fields", help="The task is a JSON object of named fields.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Give an agent one task."""
    input = json_of(text) if fields else text
    if fields and not isinstance(input, dict):
        raise HabitError("with --fields, the task must be a JSON object")

    async def send(client: DaemonClient) -> Any:
        result = await client.send(agent, "tasks", id=id, input=input, subject=subject)
        return await _with_rows(client, agent, result)

    result = through_core(context, send)
    output = result["output"]
    if as_json:
        say_json(result)
    else:
        if output is None:
            note(f"No answer: {result['error']}")
        else:
            say(output if isinstance(output, str) else json.dumps(output, ensure_ascii=False))
        _show_rows(result.get("preview"))
        confidence = f"confidence {result['confidence']:.2f}{' (unsure)' * result['unsure']}"
        local = f"{confidence}, adapter {result['adapter'] or 'none'}"
        how = "route upstream" if result.get("route") == "upstream" else local
        fallback = "; a fallback, as upstream was unavailable" if result.get("fallback") else ""
        note(f"id {result['id']}, {how}{fallback}")
    if output is None:
        raise typer.Exit(1)


@commands.command()
def feedback(
    context: typer.Context,
    agent: AgentName,
    id: TaskId,
    reward: Annotated[float | None, typer.Option(help="From 0 (wrong) to 1 (right).")] = None,
    expected: Annotated[
        str | None, typer.Option(help="The right answer; JSON for json, and for calls.")
    ] = None,
    comment: Annotated[str | None, typer.Option(help="It becomes a rule, or else a tip.")] = None,
    wait: Wait = WAIT,
    as_json: AsJson = False,
) -> None:
    """Grade a task's answer, or correct it."""

    async def send(client: DaemonClient) -> Any:
        structured = await client.call(requests.GetOutputFormat(agent=agent)) in (
            "json",
            "tool_call",
        )
        try:
            answer = json_of(expected) if structured and expected is not None else expected
        except HabitError as error:
            raise HabitError(f"--expected must be JSON for this agent; {error}") from None
        task = await client.call(requests.ResolveTask(agent=agent, id=id))
        receipt = await client.send(
            agent,
            "feedback",
            id=task,
            reward=reward,
            expected=answer,
            comment=comment,
            wait=comment and wait,
        )
        if not client.to_daemon:  # a daemon does this by itself
            await client.call(requests.Review())
        return await _with_rows(client, agent, receipt, corrected=True)

    receipt = through_core(context, send)
    show(receipt, as_json, f"Stored the feedback on {receipt['id']}.")
    if not as_json:
        _show_rows(receipt.get("preview"))
        show_report(receipt.get("note"))


async def _with_rows(
    client: DaemonClient, agent: str, reply: dict[str, Any], *, corrected: bool = False
) -> dict[str, Any]:
    """Adds `preview`, if the task has a query and the agent a database."""
    preview = await client.call(
        requests.PreviewRows(agent=agent, id=reply["id"], corrected=corrected)
    )
    return reply | {"preview": preview} if preview else reply


def _show_rows(preview: Preview | None) -> None:
    """On standard error, so that standard output stays the query alone."""
    if not preview:
        return
    if preview["rows"]:
        table(preview["columns"], preview["rows"], stderr=True)
    if preview["error"]:
        note(f"The query gives no rows: {preview['error']}")
    elif preview["more"] or not preview["rows"]:
        note("(and more rows)" if preview["more"] else "The query finds no rows.")


@commands.command()
def learn(
    context: typer.Context,
    agent: AgentName,
    file: RowsFile,
    limit: Limit = None,
    input: Input = None,
    fields: Fields = False,
    expected: Expected = None,
    subject: Subject = None,
    encoding: Encoding = None,
    feedback: Annotated[
        Literal["expected", "reward"],
        typer.Option(help="Reveal the right answer, or only say right or wrong."),
    ] = "expected",
    tries: Annotated[
        int, typer.Option(min=1, max=10, help="At each row, with --feedback reward.")
    ] = 1,
    as_json: AsJson = False,
) -> None:
    """Answer each row, then give feedback on it."""
    reveal = feedback == "expected"
    if tries > 1 and reveal:
        raise typer.BadParameter("--tries needs --feedback reward: a revealed answer is remembered")
    examples = read_rows(file, limit, Columns(input, expected, subject, fields), encoding)
    report = with_progress(
        context, lambda c, bar: batches.learn(c, agent, examples, bar, reveal=reveal, tries=tries)
    )
    note_rejections(report["errors"])
    lines = [
        f"{report['correct']:.1%} of {report['rows']} rows were right at the first try.",
        "From first to last: " + " ".join(f"{share:.0%}" for share in report["curve"]),
    ]
    if tries > 1:
        lines.append(f"{report['solved']:.1%} were right within {tries} tries.")
    show(report, as_json, *lines)
