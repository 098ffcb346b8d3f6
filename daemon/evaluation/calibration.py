"""Finding, on held-out tasks, from what score each shortcut costs no accuracy."""

from collections.abc import Awaitable, Callable, Sequence

from habitd.daemon.agent.agent import Agent
from habitd.daemon.agent.confidence import FEATURES, covers, features, fit, lossless_threshold
from habitd.daemon.agent.generate import Actor, Outcome, PromptContext
from habitd.daemon.agent.router import answer, briefly, by_tool, consensus
from habitd.daemon.agent.selection import select
from habitd.daemon.evaluation.evaluator import Deployment, Evaluator, Trial
from habitd.daemon.memory.recall import Recall
from habitd.daemon.models.base import BATCH
from habitd.daemon.tools.executor import ToolExecutor
from habitd.store.events import ConfidenceFitted, ThresholdsFitted
from habitd.store.experience import Memory

FEWEST = 20  # held-out tasks


async def calibrate(
    trials: Evaluator,
    winner: str | None,
    served: Deployment,
    saw: int,
    report: Callable[[float], None],
) -> ThresholdsFitted:
    """Sets the vote's threshold first, and the brief prompt's on the tasks that the vote leaves."""
    prompter, shelf = trials.agent.prompter, trials.agent.adapters
    adapter = served.adapter
    blank = ThresholdsFitted(agent=trials.agent.name, setup=shelf.setup(), adapter=winner, saw=saw)
    for one in shelf.all():
        if one.id == winner:  # it knows only what it was trained on
            blank = blank.model_copy(
                update=one.trained.model_dump(include={"saw", "held_out_below"})
            )

    def context(recall: Recall) -> PromptContext:
        return PromptContext.of(prompter, select(prompter, recall, {}))

    def brief(recall: Recall) -> Awaitable[Outcome]:
        return briefly(Actor(prompter, trials.policy, adapter), context(recall), blank)

    async def threshold(tried: Sequence[tuple[Memory, Trial]]) -> float | None:
        tried = [(task, trial) for task, trial in tried if not trial.outcome.error]
        full = await trials.in_full(served, [task for task, _ in tried])
        return lossless_threshold(
            (short.outcome.confidence, short.right - long.right)
            for (_, short), long in zip(tried, full, strict=True)
        )

    votes: list[tuple[Memory, Trial]] = []
    for task in trials.tasks:
        seen = context(recall := await trials.recall(task, served))
        if covers(blank, seen.shown) and not by_tool(prompter, recall):  # that comes first
            votes.append((task, await trials.graded(consensus(prompter.format, seen.recall), task)))
    agreement = await threshold(votes)
    if not adapter:  # the base model has absorbed nothing
        return blank.model_copy(update={"agreement": agreement})

    left = [task for task, vote in votes if not vote.outcome.reaches(agreement)]
    briefs: list[Trial] = []
    for start in range(0, len(left), BATCH):
        report(start / len(left))
        await trials.in_full(served, left[start : start + BATCH])
        briefs += await trials.run(served, brief, left[start : start + BATCH])
    confidence = await threshold(list(zip(left, briefs, strict=True)))
    return blank.model_copy(update={"agreement": agreement, "confidence": confidence})


async def confidence_is_due(agent: Agent) -> bool:
    """For an agent that acts on its doubt: at first, and whenever there are half as many more."""
    if not agent.prompter.spec.unsure_below:
        return False
    held_out, last = (
        (await agent.memory.current()).held_out(),
        agent.adapters.gauge(agent.adapters.serving().adapter),
    )
    fitting = sum(agent.prompter.fits(task.input) for task in held_out)
    return fitting >= max(FEWEST, 1.5 * last.held_out if last else 0)


async def gauge(trials: Evaluator, report: Callable[[float], None]) -> ConfidenceFitted | None:
    """For what is in service. None, if too few tasks are held out."""
    agent, serving = trials.agent, trials.agent.adapters.serving()
    if len(trials.tasks) < FEWEST:
        return None
    served, signs, right = Deployment.of(agent, serving.adapter), [], []

    def live(recall: Recall) -> Awaitable[Outcome]:
        actor = Actor(agent.prompter, trials.policy, served.adapter)
        return answer(actor, recall, ToolExecutor(agent.toolbox), serving.shortcuts)

    for start in range(0, len(trials.tasks), BATCH):
        report(start / len(trials.tasks))
        tasks = trials.tasks[start : start + BATCH]
        tried = (
            trials.run(served, live, tasks) if serving.shortcuts else trials.in_full(served, tasks)
        )
        for task, trial in zip(tasks, await tried, strict=True):
            if not trial.outcome.error:
                signs.append(
                    features(agent.format, await trials.recall(task, served), trial.outcome)
                )
                right.append(trial.right)
    weights = fit(signs, right) if signs else (0.0,) * FEATURES
    whose = {"agent": agent.name, "setup": agent.adapters.setup(), "adapter": serving.adapter}
    return ConfidenceFitted(**whose, held_out=len(trials.tasks), weights=weights)
