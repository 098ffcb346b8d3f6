"""Calibrating `confidence` on held-out tasks, answered just as live ones would be."""

from collections.abc import Awaitable, Callable

from habitd.daemon.agent import doubt
from habitd.daemon.agent.actor import Actor, Outcome
from habitd.daemon.agent.loop import answer
from habitd.daemon.agent.policy import BATCH
from habitd.daemon.agent.recall import Recall
from habitd.daemon.agent.workbench import Workbench
from habitd.daemon.gate.trials import Contender, Trials
from habitd.daemon.roster import Agent
from habitd.store.events import Gauged

FEWEST = 20  # held-out tasks


async def is_due(agent: Agent) -> bool:
    """For an agent that acts on its doubt: at first, and whenever there are half as many more."""
    if not agent.prompter.spec.unsure_below:
        return False
    held_out, last = (
        (await agent.bank.current()).held_out(),
        agent.shelf.gauge(agent.shelf.serving().adapter),
    )
    fitting = sum(agent.prompter.fits(task.input) for task in held_out)
    return fitting >= max(FEWEST, 1.5 * last.held_out if last else 0)


async def gauge(trials: Trials, report: Callable[[float], None]) -> Gauged | None:
    """For what is in service. None, if too few tasks are held out."""
    agent, serving = trials.agent, trials.agent.shelf.serving()
    if len(trials.tasks) < FEWEST:
        return None
    served, signs, right = Contender.of(agent, serving.adapter), [], []

    def live(recall: Recall) -> Awaitable[Outcome]:
        actor = Actor(agent.prompter, trials.policy, served.adapter)
        return answer(actor, recall, Workbench(agent.kit), serving.shortcuts)

    for start in range(0, len(trials.tasks), BATCH):
        report(start / len(trials.tasks))
        tasks = trials.tasks[start : start + BATCH]
        tried = (
            trials.run(served, live, tasks) if serving.shortcuts else trials.in_full(served, tasks)
        )
        for task, trial in zip(tasks, await tried, strict=True):
            if not trial.outcome.error:
                signs.append(
                    doubt.signs(agent.form, await trials.recall(task, served), trial.outcome)
                )
                right.append(trial.right)
    weights = doubt.fit(signs, right) if signs else (0.0,) * doubt.SIGNS
    whose = {"agent": agent.name, "setup": agent.shelf.setup(), "adapter": serving.adapter}
    return Gauged(**whose, held_out=len(trials.tasks), weights=weights)
