"""Holds an answer to the rules in its recall, whichever route gives it."""

import copy
from dataclasses import replace

from habitd.daemon.agent.conversation import usable_by_caller
from habitd.daemon.agent.routes import Outcome, Query
from habitd.daemon.outputs.tool_calls import ToolCallFormat, has_several
from habitd.daemon.rules import effects
from habitd.store.events import ChatContext
from habitd.store.outputs import Output

FOUND = 0.9  # the confidence in a rule that the agent found, and the owner never gave


def chosen(query: Query, answer: Output | None = None) -> str | None:
    """The label or tool that the rules demand, unless the owner has rejected it for this input."""
    format, recall = query.prompter.format, query.recall
    name = effects.choice(recall.effects, format, answer)
    return name if name and effects.outright(name, format) not in recall.lesson.rejected else None


def decided(query: Query) -> Outcome | None:
    """The answer, if the rules leave nothing for a model to do."""
    if not (name := chosen(query)) or query.prompter.actions.acts or _may_need_several(query):
        return None
    output = effects.outright(name, query.prompter.format)
    owners = effects.choice(query.recall.without_found_rules().effects, query.prompter.format)
    sure = 1 if owners else FOUND
    return Outcome(output=output, route="rule", score=sure, confidence=sure) if output else None


def narrowed(query: Query, answer: Output | None = None) -> Query:
    """The query, with only the tools that the rules demand. Its cached instructions stay."""
    name, format = chosen(query, answer), query.prompter.format
    if not (name and isinstance(format, ToolCallFormat)) or (
        not answer and _may_need_several(query)
    ):
        return query
    prompter = copy.copy(query.prompter)
    needed = answer and effects.tools_needed(query.recall.effects, format, answer)
    prompter.format = format.only(*needed or [name])
    recall = usable_by_caller(prompter.format, query.recall, ChatContext())
    return replace(query, prompter=prompter, recall=recall)


def needs_another_tool(query: Query, answer: Output | None) -> bool:
    format, name = query.prompter.format, chosen(query, answer)
    if not (answer and name and format.tools):
        return False
    return bool(effects.tools_needed(query.recall.effects, format, answer))


def _may_need_several(query: Query) -> bool:
    """Whether the input's lesson, or else its nearest example, has several calls."""
    nearest = query.recall.lesson.memory or next(iter(query.recall.neighbours), None)
    return bool(nearest and has_several(nearest.answer))


def obeyed(query: Query, outcome: Outcome) -> Outcome:
    """The outcome after the rules' effects, with their notes first among its memories. Blocks."""
    recall, format = query.recall, query.prompter.format
    examples = [*filter(None, [recall.lesson.verified]), *recall.neighbours]
    output = outcome.output and effects.applied(
        recall.effects, recall.input, outcome.output, format, examples
    )
    if not output or (output in recall.lesson.rejected and not effects.is_prose(format)):
        return outcome
    picked = dict.fromkeys((*(one.note.id for one in reversed(recall.rules)), *outcome.picked))
    return replace(outcome, output=output, picked=(*picked,))
