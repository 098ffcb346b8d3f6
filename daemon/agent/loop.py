"""From a task and what memory offers to an answer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from habitd.daemon.agent.forms import Form, Invalid
from habitd.daemon.agent.policy import Generation, Policy, Tokens
from habitd.daemon.agent.prompt import Prompter
from habitd.daemon.agent.recall import Recall
from habitd.daemon.agent.shortcuts import covers, unlearnt
from habitd.daemon.agent.steering import drafts, favours
from habitd.daemon.agent.vote import ridge_weights, similarity_weights, tally
from habitd.store.events import Answer, Calibrated, Route
from habitd.store.experience import Memory

ATTEMPTS = 3


@dataclass(frozen=True)
class Outcome:
    output: Answer = None
    confidence: float = 0.0
    offered: tuple[str, ...] = ()
    picked: tuple[str, ...] = ()
    error: str | None = None
    prompt_tokens: int = 0
    output_tokens: int = 0
    route: Route = "full"

    def reaches(self, threshold: float | None) -> bool:
        return threshold is not None and not self.error and self.confidence >= threshold


async def answer(
    prompter: Prompter,
    policy: Policy,
    input: str,
    recall: Recall,
    adapter: str | None,
    shortcuts: Calibrated | None = None,
) -> Outcome:
    """By the cheapest route that is sure enough."""
    if taught := recall.lesson.memory:
        return Outcome(taught.answer, 1.0, (taught.id,), (taught.id,), route="remembered")

    shown, brief = prompter.pick(input, recall.neighbours), Outcome()
    fresh = recall.lesson.rejected or not shown
    if shortcuts and prompter.spec.shortcuts and not fresh and covers(shortcuts, shown):
        if (voted := consensus(prompter.form, recall)).reaches(shortcuts.agreement):
            return voted
        if shortcuts.confidence is not None:
            brief = await briefly(prompter, policy, input, recall, adapter, shortcuts)
            if brief.reaches(shortcuts.confidence):
                return brief

    attempts = ATTEMPTS + len(recall.lesson.rejected)
    full = await _ask(prompter, policy, input, recall, adapter, shown, attempts, brief.output)
    return replace(
        full,
        prompt_tokens=brief.prompt_tokens + full.prompt_tokens,
        output_tokens=brief.output_tokens + full.output_tokens,
    )


async def briefly(
    prompter: Prompter,
    policy: Policy,
    input: str,
    recall: Recall,
    adapter: str | None,
    shortcuts: Calibrated,
) -> Outcome:
    """The neighbours still vote, but those that the adapter has absorbed are not shown."""
    shown = unlearnt(shortcuts, prompter.pick(input, recall.neighbours))
    return replace(await _ask(prompter, policy, input, recall, adapter, shown, 1), route="brief")


def consensus(form: Form, recall: Recall) -> Outcome:
    """The neighbours' answer. Its confidence is its lead in the vote."""
    nearest = next(iter(recall.neighbours), None)
    if not nearest or not form.reusable(nearest.answer):
        return Outcome(error="the nearest answer fits only its own input")
    identities = [form.identity(memory.answer) for memory in recall.neighbours]
    votes = tally(identities, ridge_weights(recall.similarity_N, recall.vectors_ND))
    lead = votes.pop(identities[0]) - max([0.0, *votes.values()])
    if lead <= 0:
        return Outcome(error="the nearest answer is outvoted")
    offered = tuple(memory.id for memory in recall.neighbours)
    return Outcome(nearest.answer, min(lead, 1.0), offered, (nearest.id,), route="voted")


def look_up(form: Form, recall: Recall) -> Outcome:
    """The baseline: the stored answer with the most similarity behind it."""
    if not recall.neighbours:
        return Outcome(error="there are no memories")
    answers = {form.identity(memory.answer): memory.answer for memory in recall.neighbours}
    identities = (form.identity(memory.answer) for memory in recall.neighbours)
    votes = tally(identities, similarity_weights(recall.similarity_N))
    best = max(votes, key=votes.__getitem__)
    return Outcome(answers[best], votes[best], route="voted")


async def _ask(
    prompter: Prompter,
    policy: Policy,
    input: str,
    recall: Recall,
    adapter: str | None,
    shown: Sequence[Memory],
    attempts: int,
    guess: Answer = None,
) -> Outcome:
    try:
        request = prompter.request(input, shown, recall.known, recall.lesson.rejected)
    except Invalid as error:
        return Outcome(error=str(error))
    steering = {
        "adapter": adapter,
        "favours": favours(prompter, recall, adapted=adapter is not None),
        "drafts": drafts(prompter, input, recall, guess),
    }

    banned: tuple[Tokens, ...] = ()
    written = 0
    for _ in range(attempts):
        generation = await policy.generate(request.model_copy(update=steering | {"banned": banned}))
        written += len(generation.tokens)
        output, fault = _read(prompter, generation, recall.lesson.rejected)
        if not fault or generation.closest_call is None or _cut_off(prompter, generation):
            break
        # Go the other way at the point where the model was least sure.
        banned += (generation.tokens[: generation.closest_call + 1],)

    return Outcome(
        output=None if fault else _amended(prompter.form, input, output, recall),
        confidence=0.0 if fault else generation.probability,
        offered=tuple(memory.id for memory in recall.neighbours),
        picked=tuple(memory.id for memory in reversed(shown)),
        error=fault,
        prompt_tokens=len(request.prompt),
        output_tokens=written,
    )


def _amended(form: Form, input: str, output: Answer, recall: Recall) -> Answer:
    amended = form.amend(input, output, recall.neighbours)
    if amended == output or amended in recall.lesson.rejected:
        return output
    try:
        return form.check(amended)
    except Invalid:
        return output


def _cut_off(prompter: Prompter, generation: Generation) -> bool:
    return generation.tokens[-1:] != (prompter.chat.stop,)


def _read(
    prompter: Prompter, generation: Generation, rejected: tuple[Answer, ...]
) -> tuple[Answer, str | None]:
    """The answer, or why there is none."""
    if _cut_off(prompter, generation):
        return None, f"the answer ran past max_output_tokens ({prompter.spec.max_output_tokens})"
    try:
        output = prompter.form.check(prompter.form.read(prompter.chat.read(generation.tokens)))
    except Invalid as error:
        return None, f"the model gave no valid answer: {error}"
    if output in rejected:
        return None, "the model found only answers that feedback has rejected for this input"
    return output, None
