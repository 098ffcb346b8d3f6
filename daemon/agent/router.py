"""From a task and what memory offers to an answer."""

import random
from dataclasses import replace

from habitd.daemon.agent.confidence import covers, unlearnt
from habitd.daemon.agent.generate import Actor, Outcome, PromptContext, next_turn
from habitd.daemon.agent.prompt import Prompter
from habitd.daemon.agent.selection import flipped, opinions, select
from habitd.daemon.agent.tool_loop import act, try_out
from habitd.daemon.memory.recall import Recall, ridge_weights, similarity_weights, tally
from habitd.daemon.outputs.base import Invalid, OutputFormat
from habitd.daemon.tools.executor import ToolExecutor
from habitd.store.events import ThresholdsFitted
from habitd.store.wording import plain


async def answer(
    actor: Actor,
    recall: Recall,
    bench: ToolExecutor,
    shortcuts: ThresholdsFitted | None = None,
    rng: random.Random | None = None,
) -> Outcome:
    """By the cheapest route that is sure enough. With `rng`, picks are slightly random."""
    prompter, actions = actor.prompter, actor.prompter.actions
    # What a tool did or found for that task must be done or found again for this one.
    taught = recall.lesson.memory
    if taught and not actions.acts and not taught.calls and not taught.invention:
        return Outcome(taught.answer, 1.0, (taught.id,), (taught.id,), route="remembered")

    if (made := by_tool(prompter, recall)) and await _stands(prompter, bench, made):
        return made

    brief = Outcome()
    if shortcuts and prompter.spec.shortcuts and not actions.calls and not bench.steps:
        context = PromptContext.of(prompter, select(prompter, recall, {}))
        if context.shown and not recall.lesson.rejected and covers(shortcuts, context.shown):
            if (voted := consensus(prompter.format, context.recall)).reaches(shortcuts.agreement):
                return voted
            if shortcuts.confidence is not None:
                brief = await briefly(actor, context, shortcuts)
            if brief.reaches(shortcuts.confidence) and await _stands(prompter, bench, brief):
                return brief

    selected, chances = select(prompter, recall, await opinions(actor, recall)), dict[str, float]()
    if rng and prompter.spec.attribute and not actions.acts:
        selected, chances = flipped(prompter, recall, selected, rng)
    full = await act(actor, PromptContext.of(prompter, selected), bench, brief.output)
    return replace(
        full,
        offered=recall.ids,
        chances=chances,
        prompt_tokens=brief.prompt_tokens + full.prompt_tokens,
        output_tokens=brief.output_tokens + full.output_tokens,
    )


def by_tool(prompter: Prompter, recall: Recall) -> Outcome | None:
    """If the task is a verified one but for its values, and nothing speaks against that answer."""
    verified = (m for m in recall.neighbours if m.origin and not m.invention)
    twins = [m for m in verified if plain(m.input) == plain(recall.input)]
    if not twins or prompter.actions.calls or recall.lesson.rejected or recall.advised:
        return None
    made = twins[0]
    doubtful = made.id in recall.failing or recall.values.get(made.id, 0) < 0
    if doubtful or any(twin.answer != made.answer for twin in twins):
        return None
    try:
        output = prompter.format.check(made.answer)
    except Invalid:
        return None
    return Outcome(output, 1.0, recall.ids, (made.id,), route="tool")


async def briefly(actor: Actor, context: PromptContext, shortcuts: ThresholdsFitted) -> Outcome:
    """The neighbours still vote, but those that the adapter has absorbed are not shown."""
    context = replace(context, shown=unlearnt(shortcuts, context.shown))
    move = await next_turn(actor, context)
    cost = move.prompt_tokens, move.output_tokens
    lineage = context.recall.ids, context.picked
    return Outcome(move.output, move.probability, *lineage, move.error, *cost, route="brief")


def consensus(format: OutputFormat, recall: Recall) -> Outcome:
    """The neighbours' answer. Its confidence is its lead in the vote."""
    nearest = next(iter(recall.neighbours), None)
    if not nearest or not format.reusable(nearest.answer):
        return Outcome(error="the nearest answer fits only its own input")
    if nearest.invention:
        return Outcome(error="nobody has verified the nearest answer")
    if recall.advised:
        return Outcome(error="a note bears on the task, and only the model can read it")
    identities = [format.identity(memory.answer) for memory in recall.neighbours]
    votes = tally(identities, ridge_weights(recall.similarity_N, recall.vectors_ND))
    lead = votes.pop(identities[0]) - max([0.0, *votes.values()])
    if lead <= 0:
        return Outcome(error="the nearest answer is outvoted")
    return Outcome(nearest.answer, min(lead, 1.0), recall.ids, (nearest.id,), route="voted")


def look_up(format: OutputFormat, recall: Recall) -> Outcome:
    """The baseline: the stored answer with the most similarity behind it."""
    if not recall.neighbours:
        return Outcome(error="there are no memories")
    nearest = {format.identity(memory.answer): memory for memory in reversed(recall.neighbours)}
    identities = (format.identity(memory.answer) for memory in recall.neighbours)
    votes = tally(identities, similarity_weights(recall.similarity_N))
    best = max(votes, key=votes.__getitem__)
    return Outcome(nearest[best].answer, votes[best], picked=(nearest[best].id,), route="voted")


async def _stands(prompter: Prompter, bench: ToolExecutor, outcome: Outcome) -> bool:
    return not (prompter.actions.tries and (await try_out(bench, outcome.output)).failed)
