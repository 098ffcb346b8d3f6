"""A task that comes inside someone else's conversation, with their tools or their schema."""

from dataclasses import replace

from habitd.daemon.agent.generate import Actor, Outcome, PromptContext, next_turn
from habitd.daemon.agent.prompt import Prompter
from habitd.daemon.memory.recall import Recall
from habitd.daemon.outputs.base import Invalid, OutputFormat
from habitd.daemon.outputs.json import JsonFormat
from habitd.daemon.outputs.text import JsonTextFormat, TextFormat, TextOrCallFormat
from habitd.daemon.outputs.tool_calls import ToolCallFormat
from habitd.store.errors import HabitError
from habitd.store.events import Answer, ChatContext
from habitd.store.experience import Lesson

MOST_ROUNDS = 8  # of calls for one message; Home Assistant gives up after ten


def for_caller(prompter: Prompter, framing: ChatContext | None) -> Prompter:
    if not framing:
        return prompter
    return prompter.adapted(_format(prompter, framing), framing.system, framing.max_tokens)


def fitting(format: OutputFormat, recall: Recall, framing: ChatContext) -> Recall:
    """Less the memories whose answers this caller could not use."""

    def fits(answer: Answer) -> bool:
        try:
            return format.check(answer) not in framing.rejected
        except Invalid:
            return False

    taught, rejected = recall.lesson.memory, (*recall.lesson.rejected, *framing.rejected)
    recall = recall.without([one.id for one in recall.neighbours if not fits(one.answer)])
    return replace(
        recall, lesson=Lesson(taught if taught and fits(taught.answer) else None, rejected)
    )


async def go_on(actor: Actor, input: str, framing: ChatContext) -> Outcome:
    """After a call's result. Memory and adapter know first answers only, so neither has a say."""
    made = [{"name": step.call.tool, "arguments": step.call.arguments} for step in framing.steps]
    context, bare = PromptContext(Recall.of_nothing(input), (), ()), replace(actor, adapter=None)
    move = await next_turn(bare, context, framing.steps)
    if move.output in made or (move.error and move.partial is None):  # or it would call for ever
        bare = replace(bare, prompter=actor.prompter.adapted(TextOrCallFormat(None)))
        move = await next_turn(bare, context, framing.steps)
    cost = move.prompt_tokens, move.output_tokens
    return Outcome(move.output, move.probability, (), (), move.error, *cost, partial=move.partial)


def _format(prompter: Prompter, framing: ChatContext) -> OutputFormat:
    output, speaks = prompter.spec.output, isinstance(prompter.format, TextFormat)
    tools = ToolCallFormat.of([*framing.tools], "`tools`") if framing.tools else None
    if framing.steps:
        tools = tools if len(framing.steps) < MOST_ROUNDS else None
        if framing.json_schema is None or not speaks:
            return TextOrCallFormat(tools)
    elif tools and output == "tool_call":
        return tools
    elif tools and speaks and (framing.must_call or framing.json_schema is None):
        return TextOrCallFormat(tools, must_call=framing.must_call)
    if framing.must_call and not framing.steps:
        raise HabitError(
            f"`tool_choice` demands a call, and {prompter.name} makes none for callers"
        )
    if framing.json_schema is not None:
        if output not in ("text", "json"):
            raise HabitError(f"`response_format` needs a text or json agent, and not {output}")
        if output == "json" and framing.json_schema == {"type": "object"}:
            return prompter.format
        json = JsonFormat(framing.json_schema, "the schema of `response_format`")
        return json if output == "json" else JsonTextFormat(json)
    return TextOrCallFormat(None) if speaks else prompter.format
