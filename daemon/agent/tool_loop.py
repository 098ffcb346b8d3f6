"""The model's turns on one task: call a tool, read the result, and go on until it answers."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from habitd.daemon.agent.generate import Actor, ModelTurn, next_turn
from habitd.daemon.agent.prompt import PromptContext
from habitd.daemon.memory.templates import expand
from habitd.daemon.models.base import StopReason, Usage
from habitd.daemon.outputs.actions import ActionSpace
from habitd.daemon.outputs.sql import NO_ROWS
from habitd.daemon.tools.executor import ToolExecutor
from habitd.store.errors import HabitError
from habitd.store.outputs import Output
from habitd.store.records import Call, Step

ATTEMPTS = 3  # at each turn, for one that is valid


async def run_tool_loop(
    actor: Actor, context: PromptContext, executor: ToolExecutor, guess: Output | None = None
) -> ModelTurn:
    """Returns the final turn, with the usage of all.

    An SQL agent with steps runs its query, and tries another if that fails or finds nothing. If
    none does better, the first valid query is the answer.
    """
    actions, most = actor.prompter.actions, actor.prompter.spec.max_steps
    usage, attempts = Usage(), ATTEMPTS + len(context.recall.lesson.rejected)
    fruitless: list[ModelTurn] = []  # valid queries that found nothing, or could not be run
    avoid: list[Output] = []
    repeating = False
    while not executor.unknown_effect:
        last = repeating or executor.late or len(executor.steps) >= most - 1
        turn = await next_turn(
            actor, context, executor.steps, last=last, attempts=attempts, avoid=avoid, guess=guess
        )
        usage += turn.usage
        if turn.call:
            if not (repeating := executor.settled(turn.call)):
                await _execute(actions, context, executor, turn.call)
            continue
        if actions.runs_queries and (query := turn.output):
            step = await executor.try_query(query)
            if not step.failed or any(query == earlier.output for earlier in fruitless):
                return replace(turn, usage=usage)
            if valid := _is_valid(actions, query):
                fruitless.append(turn)
            if not last:
                if not valid or await asyncio.to_thread(_is_oddly_empty, actions, context, step):
                    avoid.append(query)
                guess = query
                continue
        return replace(fruitless[0] if fruitless else turn, usage=usage)
    return ModelTurn(stop=StopReason.UNKNOWN_EFFECT, error=executor.unknown_effect, usage=usage)


async def _execute(
    actions: ActionSpace, context: PromptContext, executor: ToolExecutor, call: Call
) -> None:
    """Runs the call or, if it names a learnt tool, that tool's calls until one fails."""
    template = next((note.noted.routine for note in context.notes if note.id == call.tool), None)
    for part in expand(actions, template, call.arguments) if template else [call]:
        step = await executor.run(part, via=call.tool if template else None)
        if step.failed or executor.unknown_effect or executor.late:
            return


def _is_valid(actions: ActionSpace, query: Output) -> bool:
    with suppress(HabitError):
        return bool(actions.format.check(query))
    return False


def _is_oddly_empty(actions: ActionSpace, context: PromptContext, step: Step) -> bool:
    """Whether a query found no rows, although those of all the shown examples find some."""
    database = actions.database
    with suppress(HabitError):
        if database and step.result == NO_ROWS and context.shown:
            return all(database.run(str(one.answer), 1, patience=0)[1] for one in context.shown)
    return False
