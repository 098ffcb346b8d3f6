"""The steps on one task: call a tool, read what comes back, and go on until there is an answer."""

import asyncio
from contextlib import suppress

from habitd.daemon.agent.generate import Actor, ModelTurn, Outcome, PromptContext, next_turn
from habitd.daemon.memory.templates import expand
from habitd.daemon.outputs.actions import ActionSpace
from habitd.daemon.outputs.sql import NO_ROWS, QUERY
from habitd.daemon.tools.executor import ToolExecutor
from habitd.store.errors import HabitError
from habitd.store.events import Answer, Call, Step

ATTEMPTS = 3  # at each move, for one that is valid


async def act(
    actor: Actor, context: PromptContext, bench: ToolExecutor, guess: Answer = None
) -> Outcome:
    actions, most = actor.prompter.actions, actor.prompter.spec.max_steps
    moves: list[ModelTurn] = []
    doubted: list[ModelTurn] = []  # sound queries that found nothing, or could not be run
    avoid: list[Answer] = []
    circling, attempts = False, ATTEMPTS + len(context.recall.lesson.rejected)

    while not bench.doubt:
        last = circling or bench.late or len(bench.steps) >= most - 1
        move = await next_turn(
            actor, context, bench.steps, last=last, attempts=attempts, avoid=avoid, guess=guess
        )
        moves.append(move)
        if move.call:
            circling = bench.settled(move.call)
            if not circling:
                await _make(actions, context, bench, move.call)
            continue
        if actions.tries and not move.error:
            step = await try_out(bench, move.output)
            if not step.failed or any(move.output == earlier.output for earlier in doubted):
                return _outcome(move, context, moves)
            if sound := _is_sound(actions, move.output):
                doubted.append(move)
            if not last:
                if not sound or await asyncio.to_thread(_is_unusual, actions, context, step):
                    avoid.append(move.output)
                guess = move.output
                continue
        return _outcome(doubted[0] if doubted else move, context, moves)
    return _outcome(ModelTurn(error=bench.doubt), context, moves)


async def try_out(bench: ToolExecutor, query: Answer) -> Step:
    return await bench.run(Call(tool=QUERY, arguments={"sql": query}), trial=True)


async def _make(
    actions: ActionSpace, context: PromptContext, bench: ToolExecutor, call: Call
) -> None:
    routine = next((note.noted.routine for note in context.notes if note.id == call.tool), None)
    for part in expand(actions, routine, call.arguments) if routine else [call]:
        step = await bench.run(part, via=call.tool if routine else None)
        if step.failed or bench.doubt or bench.late:
            return


def _is_sound(actions: ActionSpace, query: Answer) -> bool:
    with suppress(HabitError):
        return bool(actions.format.check(query))
    return False


def _is_unusual(actions: ActionSpace, context: PromptContext, step: Step) -> bool:
    """No rows, where similar tasks all have some. Else the model may stand by its query."""
    database = actions.database
    with suppress(HabitError):
        if database and step.result == NO_ROWS and context.shown:
            return all(database.run(str(one.answer), 1, patience=0)[1] for one in context.shown)
    return False


def _outcome(final: ModelTurn, context: PromptContext, moves: list[ModelTurn]) -> Outcome:
    return Outcome(
        output=final.output,
        confidence=final.probability,
        picked=context.picked,
        error=final.error,
        partial=final.partial,
        prompt_tokens=sum(move.prompt_tokens for move in moves),
        output_tokens=sum(move.output_tokens for move in moves),
    )
