"""Adapts an agent to a chat request that brings its own instructions, tools or schema."""

from dataclasses import replace

from habitd.daemon.agent.prompt import Prompter
from habitd.daemon.memory.recall import Recall
from habitd.daemon.outputs.base import Invalid, OutputFormat
from habitd.daemon.outputs.json import JsonFormat
from habitd.daemon.outputs.text import JsonTextFormat, TextFormat, TextOrCallFormat
from habitd.daemon.outputs.tool_calls import ToolCallFormat
from habitd.store.errors import HabitError
from habitd.store.events import ChatContext
from habitd.store.experience import Lesson
from habitd.store.outputs import Output

MOST_ROUNDS = 8  # of calls for one message; Home Assistant gives up after ten


def for_caller(prompter: Prompter, chat: ChatContext | None) -> Prompter:
    if not chat:
        return prompter
    return prompter.adapted(_format(prompter, chat), chat.system, chat.max_tokens)


def usable_by_caller(format: OutputFormat, recall: Recall, chat: ChatContext) -> Recall:
    """Drops the memories whose answers this caller could not use, and adds its rejections."""

    def fits(answer: Output) -> bool:
        try:
            return format.check(answer) not in chat.rejected
        except Invalid:
            return False

    taught, rejected = recall.lesson.memory, (*recall.lesson.rejected, *chat.rejected)
    recall = recall.without([one.id for one in recall.neighbours if not fits(one.answer)])
    return replace(
        recall, lesson=Lesson(taught if taught and fits(taught.answer) else None, rejected)
    )


def _format(prompter: Prompter, chat: ChatContext) -> OutputFormat:
    output, is_text = prompter.spec.output, isinstance(prompter.format, TextFormat)
    tools = ToolCallFormat.of([*chat.tools], "`tools`") if chat.tools else None
    if chat.steps:
        tools = tools if len(chat.steps) < MOST_ROUNDS else None
        if chat.json_schema is None or not is_text:
            return TextOrCallFormat(tools)
    elif tools and output == "tool_call":
        return tools
    elif tools and is_text and (chat.must_call or chat.json_schema is None):
        return TextOrCallFormat(tools, must_call=chat.must_call)
    if chat.must_call and not chat.steps:
        raise HabitError(
            f"`tool_choice` demands a call, and {prompter.name} makes none for callers"
        )
    if chat.json_schema is not None:
        if output not in ("text", "json"):
            raise HabitError(f"`response_format` needs a text or json agent, and not {output}")
        if output == "json" and chat.json_schema == {"type": "object"}:
            return prompter.format
        json = JsonFormat(chat.json_schema, "the schema of `response_format`")
        return json if output == "json" else JsonTextFormat(json)
    return TextOrCallFormat(None) if is_text else prompter.format
