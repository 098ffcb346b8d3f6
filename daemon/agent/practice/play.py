"""One episode in a sandbox."""

from dataclasses import dataclass, replace

from habitd.daemon.agent.actor import Actor
from habitd.daemon.agent.moves import Move, Scene, next_move
from habitd.daemon.agent.practice.sandbox import Sandbox, Trace
from habitd.daemon.agent.practice.solutions import as_call


@dataclass(frozen=True)
class Playthrough:
    """Move n made step n. The last made none if it was a report, or not valid."""

    moves: tuple[Move, ...]
    trace: Trace

    def solves(self, reference: Trace) -> bool:
        return not self.moves[-1].error and reference.is_matched_by(self.trace.states[-1])


async def play(actor: Actor, scene: Scene, sandbox: Sandbox, world: str) -> Playthrough:
    """Unlike in a live task, a call may be made twice: "go east" leads somewhere new each time."""
    spec, tries = actor.prompter.spec, actor.prompter.repertoire.tries
    # A learnt tool is experience, and an episode must make sense once that is stripped.
    scene = replace(scene, notes=[note for note in scene.notes if not note.noted.routine])
    moves: list[Move] = []
    await sandbox.reset(world)
    while len(moves) < spec.max_steps and not sandbox.seen.done:
        last = len(moves) == spec.max_steps - 1
        moves.append(move := await next_move(actor, scene, sandbox.trace.steps, last=last))
        if not (call := move.call or as_call(spec, move.output)):
            break
        step = await sandbox.step(call, trial=tries and not move.call)
        if not move.call and not (step.failed and step.trial):
            break
    return Playthrough(tuple(moves), sandbox.trace)
