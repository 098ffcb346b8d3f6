"""The steps on one task: call a tool, read what comes back, and go on until there is an answer."""

import asyncio
from contextlib import suppress

from habitd.daemon.agent.actor import Actor, Outcome
from habitd.daemon.agent.moves import Move, Scene, next_move
from habitd.daemon.agent.repertoire import Repertoire
from habitd.daemon.agent.routines import expand
from habitd.daemon.agent.tools import NO_ROWS, QUERY
from habitd.daemon.agent.workbench import Workbench
from habitd.store.errors import HabitError
from habitd.store.events import Answer, Call, Step

ATTEMPTS = 3  # at each move, for one that is valid


async def act(actor: Actor, scene: Scene, bench: Workbench, guess: Answer = None) -> Outcome:
    repertoire, most = actor.prompter.repertoire, actor.prompter.spec.max_steps
    moves: list[Move] = []
    doubted: list[Move] = []  # sound queries that found nothing, or could not be run
    avoid: list[Answer] = []
    circling, attempts = False, ATTEMPTS + len(scene.recall.lesson.rejected)

    while not bench.doubt:
        last = circling or bench.late or len(bench.steps) >= most - 1
        move = await next_move(
            actor, scene, bench.steps, last=last, attempts=attempts, avoid=avoid, guess=guess
        )
        moves.append(move)
        if move.call:
            circling = bench.settled(move.call)
            if not circling:
                await _make(repertoire, scene, bench, move.call)
            continue
        if repertoire.tries and not move.error:
            step = await try_out(bench, move.output)
            if not step.failed or any(move.output == earlier.output for earlier in doubted):
                return _outcome(move, scene, moves)
            if sound := _is_sound(repertoire, move.output):
                doubted.append(move)
            if not last:
                if not sound or await asyncio.to_thread(_is_unusual, repertoire, scene, step):
                    avoid.append(move.output)
                guess = move.output
                continue
        return _outcome(doubted[0] if doubted else move, scene, moves)
    return _outcome(Move(error=bench.doubt), scene, moves)


async def try_out(bench: Workbench, query: Answer) -> Step:
    return await bench.run(Call(tool=QUERY, arguments={"sql": query}), trial=True)


async def _make(repertoire: Repertoire, scene: Scene, bench: Workbench, call: Call) -> None:
    routine = next((note.noted.routine for note in scene.notes if note.id == call.tool), None)
    for part in expand(repertoire, routine, call.arguments) if routine else [call]:
        step = await bench.run(part, via=call.tool if routine else None)
        if step.failed or bench.doubt or bench.late:
            return


def _is_sound(repertoire: Repertoire, query: Answer) -> bool:
    with suppress(HabitError):
        return bool(repertoire.form.check(query))
    return False


def _is_unusual(repertoire: Repertoire, scene: Scene, step: Step) -> bool:
    """No rows, where similar tasks all have some. Else the model may stand by its query."""
    database = repertoire.database
    with suppress(HabitError):
        if database and step.result == NO_ROWS and scene.shown:
            return all(database.run(str(one.answer), 1, patience=0)[1] for one in scene.shown)
    return False


def _outcome(final: Move, scene: Scene, moves: list[Move]) -> Outcome:
    return Outcome(
        output=final.output,
        confidence=final.probability,
        picked=scene.picked,
        error=final.error,
        partial=final.partial,
        prompt_tokens=sum(move.prompt_tokens for move in moves),
        output_tokens=sum(move.output_tokens for move in moves),
    )
