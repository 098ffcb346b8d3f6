"""Commands that give an agent tasks and feedback."""

import json
from enum import StrEnum
from typing import Annotated, Any

import typer

from habitd.daemon.agent.payloads import json_of
from habitd.daemon.cli import batches
from habitd.daemon.cli.client import DaemonClient
from habitd.daemon.cli.formats import rows
from habitd.daemon.cli.formats.columns import Columns
from habitd.daemon.cli.options import (
    AgentName,
    AsJson,
    Expected,
    Input,
    Limit,
    RowsFile,
    show,
    through_core,
)
from habitd.daemon.cli.terminal import note, note_rejections, progress, say
from habitd.store.errors import HabitError

commands = typer.Typer()


class Feedback(StrEnum):
    expected = "expected"
    reward = "reward"


@commands.command()
def ask(
    context: typer.Context,
    agent: AgentName,
    text: Annotated[str, typer.Argument(help="The task.")],
    id: Annotated[
        str | None, typer.Option(help="The same id again gets the stored result.")
    ] = None,
    subject: Annotated[str | None, typer.Option(help="Whose data this is.")] = None,
    as_json: AsJson = False,
) -> None:
    """Give an agent one task."""

    def for_people(result: dict[str, Any]) -> None:
        if (output := result["output"]) is None:
            note(f"No answer: {result['error']}")
        else:
            say(output if isinstance(output, str) else json.dumps(output, ensure_ascii=False))
        adapter = result["adapter"] or "none"
        doubt = f"confidence {result['confidence']:.2f}{' (unsure)' * result['unsure']}"
        note(f"id {result['id']}, {doubt}, adapter {adapter}")

    result = through_core(
        context, lambda client: client.send(agent, "tasks", id=id, input=text, subject=subject)
    )
    show(result, as_json, for_people)
    if result["output"] is None:
        raise typer.Exit(1)


@commands.command()
def feedback(
    context: typer.Context,
    agent: AgentName,
    id: Annotated[str, typer.Argument(help="The task's id.")],
    reward: Annotated[float | None, typer.Option(help="From 0 (wrong) to 1 (right).")] = None,
    expected: Annotated[
        str | None, typer.Option(help="The right answer; JSON for json, and for a call.")
    ] = None,
    comment: Annotated[str | None, typer.Option(help="A remark, which becomes a tip.")] = None,
    as_json: AsJson = False,
) -> None:
    """Grade a task's answer, or correct it."""

    async def send(client: DaemonClient) -> Any:
        structured = await client.control("form", agent=agent) in ("json", "tool_call")
        try:
            answer = json_of(expected) if structured and expected is not None else expected
        except HabitError as error:
            raise HabitError(f"--expected must be JSON for this agent; {error}") from None
        receipt = await client.send(
            agent, "feedback", id=id, reward=reward, expected=answer, comment=comment
        )
        if not client.to_daemon:  # a daemon does this by itself
            await client.control("review")
        return receipt

    show(through_core(context, send), as_json, lambda _: say(f"Stored the feedback on {id}."))


@commands.command()
def learn(
    context: typer.Context,
    agent: AgentName,
    file: RowsFile,
    limit: Limit = None,
    input: Input = None,
    expected: Expected = None,
    feedback: Annotated[
        Feedback, typer.Option(help="Reveal the right answer, or only say right or wrong.")
    ] = Feedback.expected,
    tries: Annotated[
        int, typer.Option(min=1, max=10, help="At each row, with --feedback reward.")
    ] = 1,
    as_json: AsJson = False,
) -> None:
    """Answer each row, then give feedback on it."""

    def for_people(report: dict[str, Any]) -> None:
        say(f"{report['correct']:.1%} of {report['rows']} rows were right at the first try.")
        say("From first to last: " + " ".join(f"{share:.0%}" for share in report["curve"]))
        if tries > 1:
            say(f"{report['solved']:.1%} were right within {tries} tries.")

    if tries > 1 and feedback is Feedback.expected:
        raise typer.BadParameter("--tries needs --feedback reward: a revealed answer is remembered")
    examples, reveal = (
        rows.read(file, limit, Columns(input, expected)),
        feedback is Feedback.expected,
    )
    with progress() as bar:
        report = through_core(
            context,
            lambda client: batches.learn(client, agent, examples, bar, reveal=reveal, tries=tries),
        )
    note_rejections(report["errors"])
    show(report, as_json, for_people)
