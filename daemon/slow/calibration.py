"""Finding, on held-out tasks, from what score each shortcut costs no accuracy."""

from collections.abc import Awaitable, Callable, Sequence

from habitd.daemon.agent.actor import Actor, Outcome
from habitd.daemon.agent.loop import briefly, by_tool, consensus
from habitd.daemon.agent.moves import Scene
from habitd.daemon.agent.policy import BATCH
from habitd.daemon.agent.recall import Recall
from habitd.daemon.agent.selection import select
from habitd.daemon.agent.shortcuts import covers, lossless_threshold
from habitd.daemon.gate.trials import Contender, Trial, Trials
from habitd.store.events import Calibrated
from habitd.store.experience import Memory


async def calibrate(
    trials: Trials, winner: str | None, served: Contender, saw: int, report: Callable[[float], None]
) -> Calibrated:
    """Sets the vote's threshold first, and the brief prompt's on the tasks that the vote leaves."""
    prompter, shelf = trials.agent.prompter, trials.agent.shelf
    adapter = served.adapter
    blank = Calibrated(agent=trials.agent.name, setup=shelf.setup(), adapter=winner, saw=saw)
    for one in shelf.all():
        if one.id == winner:  # it knows only what it was trained on
            blank = blank.model_copy(
                update=one.trained.model_dump(include={"saw", "held_out_below"})
            )

    def scene(recall: Recall) -> Scene:
        return Scene.of(prompter, select(prompter, recall, {}))

    def brief(recall: Recall) -> Awaitable[Outcome]:
        return briefly(Actor(prompter, trials.policy, adapter), scene(recall), blank)

    async def threshold(tried: Sequence[tuple[Memory, Trial]]) -> float | None:
        tried = [(task, trial) for task, trial in tried if not trial.outcome.error]
        full = await trials.in_full(served, [task for task, _ in tried])
        return lossless_threshold(
            (short.outcome.confidence, short.right - long.right)
            for (_, short), long in zip(tried, full, strict=True)
        )

    votes: list[tuple[Memory, Trial]] = []
    for task in trials.tasks:
        seen = scene(recall := await trials.recall(task, served))
        if covers(blank, seen.shown) and not by_tool(prompter, recall):  # that comes first
            votes.append((task, await trials.graded(consensus(prompter.form, seen.recall), task)))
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
