"""Adapts an agent to a chat request that brings its own instructions, tools or schema."""

from collections.abc import Mapping
from dataclasses import replace

from habitd.daemon.agent.prompt import Prompter
from habitd.daemon.config.agent import AgentSpec
from habitd.daemon.memory.memory import AgentMemory
from habitd.daemon.memory.recall import Recall
from habitd.daemon.outputs.base import Invalid, OutputFormat
from habitd.daemon.outputs.json import JsonFormat
from habitd.daemon.outputs.text import JsonTextFormat, TextFormat, TextOrCallFormat
from habitd.daemon.outputs.tool_calls import ToolCallFormat
from habitd.daemon.outputs.tool_names import matching_tool, tools_in
from habitd.store.errors import HabitError
from habitd.store.events import ChatContext
from habitd.store.experience import Lesson, Memory, input_key
from habitd.store.outputs import Output

MOST_ROUNDS = 8  # of calls for one message; Home Assistant gives up after ten


def for_caller(prompter: Prompter, chat: ChatContext | None) -> Prompter:
    if not chat or is_for_the_house(prompter.spec, chat):
        return prompter
    return prompter.adapted(_format(prompter, chat), chat.system, chat.max_tokens)


def is_for_the_house(spec: AgentSpec, chat: ChatContext | None) -> bool:
    """Whether the house's route answers. The model then never reads the caller's prompt."""
    return spec.house is not None and not (chat and chat.json_schema is not None)


def usable_by_caller(
    format: OutputFormat, recall: Recall, chat: ChatContext, memory: AgentMemory | None = None
) -> Recall:
    """Drops the memories whose answers this caller could not use, and adds its rejections.

    With the agent's `memory`, calls follow their tools to the caller's prefixes, and a lesson that
    is dropped all the same is reported.
    """

    def followed(one: Memory) -> Memory:
        return memory.trajectories.for_format(one, format) if memory else one

    def fits(answer: Output) -> bool:
        return not fault_in(format, answer) and format.check(answer) not in chat.rejected

    taught = recall.lesson.memory and followed(recall.lesson.memory)
    rejected = (*recall.lesson.rejected, *chat.rejected)
    if memory:
        rejected = tuple(format.renamed(answer, tools_in(answer)) for answer in rejected)
        recall = replace(recall, neighbours=tuple(map(followed, recall.neighbours)))
        recall = replace(recall, described=_by_offered_name(recall.described, format))
    if memory and not chat.steps and not chat.rejected:  # or the tools are narrowed on purpose
        misfit = taught if taught and fault_in(format, taught.answer) else None
        memory.trajectories.unapplied.note(input_key(recall.input), misfit, format)
    if memory and taught and taught.answer in rejected and taught.answer not in chat.rejected:
        # It was rejected under another prefix, and the later verdict counts.
        if taught.answer in memory.trajectories.rejected_in(format, recall.input, chat.earlier):
            taught = None
        else:
            rejected = tuple(one for one in rejected if one != taught.answer)
    recall = recall.without([one.id for one in recall.neighbours if not fits(one.answer)])
    return replace(
        recall, lesson=Lesson(taught if taught and fits(taught.answer) else None, rejected)
    )


def fault_in(format: OutputFormat, answer: Output) -> str | None:
    """Why the format does not admit the answer, if it does not."""
    try:
        format.check(answer)
    except Invalid as fault:
        return str(fault)
    return None


def _by_offered_name(described: Mapping[str, float], format: OutputFormat) -> dict[str, float]:
    offered = [tool.name for tool in format.tools]
    return {matching_tool(name, offered, described) or name: one for name, one in described.items()}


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
