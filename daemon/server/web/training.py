"""Training from the page: whether it is worth it, what it costs, its verdicts, and stopping it."""

import math
import time
from typing import Any

from habitd.daemon.agent.agent import Agent
from habitd.daemon.evaluation.evaluator import ENOUGH
from habitd.daemon.learning.cycle import FEWEST_UNTESTED
from habitd.daemon.learning.scheduler import is_due
from habitd.daemon.server.app import Core
from habitd.store.errors import Conflict
from habitd.store.events import CycleRan
from habitd.store.experience import HELD_OUT_SHARE

WANTED = math.ceil(ENOUGH / HELD_OUT_SHARE / 50) * 50  # examples, for a verdict that is final
CHANGES = 30


async def state(core: Core, agent: Agent) -> dict[str, Any]:
    """The examples that it has and wants, and each adapter and encoder, the newest first."""
    index, serving = await agent.memory.current(), agent.adapters.serving().adapter
    retriever, encoder = agent.memory.retriever_in_service(), agent.adapters.encoder()
    shadowing, held_out = agent.adapters.shadowing(), len(index.held_out())

    def inputs(changed: dict[int, bool], fixed: bool) -> list[str]:
        seqs = [seq for seq, way in changed.items() if way == fixed]
        return [task.input for task in core.reader.tasks_at(seqs[:CHANGES])]

    adapters = [
        {
            "id": one.id,
            "state": "serving" if one.id in (serving, encoder and encoder.id) else one.state,
            "part": one.trained.part,
            "at": one.at,
            "parent": one.trained.parent,
            "tasks": len(one.trained.tasks),
            "verdict": one.verdict and one.verdict.model_dump(exclude={"changed", "open_test"}),
            "shadows": one.id == shadowing,
            "fixed": inputs(one.verdict.changed, True) if one.verdict else [],
            "broke": inputs(one.verdict.changed, False) if one.verdict else [],
        }
        for one in reversed(agent.adapters.all(None))
    ]
    return {
        "examples": len(index),
        "for_testing": held_out,
        "can_train": held_out > 0 or len(index) >= FEWEST_UNTESTED,
        "wanted": WANTED,
        "trains": bool(core.runtime.gguf),
        "rolls_back": next(iter(agent.adapters.last_change(retriever)), None),
        "adapters": adapters,
    }


async def stop(core: Core, agent: Agent) -> None:
    """Stops the agent's job. A cycle that is due is logged as failed, or it would start again."""
    if core.scheduler.busy_with() != agent.name:
        raise Conflict(f"{agent.name} is not training")
    async with core.scheduler.held([agent.name]):
        base, why = agent.adapters.base, "the owner stopped it"
        if is_due(core.reader.cycles.backlog(agent.name, base), core.config.train, time.time()):
            saw = core.log.head.seq
            await core.log.append(CycleRan(agent=agent.name, saw=saw, base=base, error=why))
