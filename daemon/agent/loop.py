"""From a task and what memory offers to an answer."""

from dataclasses import dataclass

from habitd.daemon.agent.forms import Form, Invalid
from habitd.daemon.agent.policy import Favour, Generation, Policy, Tokens
from habitd.daemon.agent.prompt import Prompter
from habitd.daemon.agent.recall import Recall
from habitd.daemon.agent.vote import ridge_weights, similarity_weights, tally
from habitd.store.events import Answer

ATTEMPTS = 3
DESCRIPTION_WEIGHT = 0.25
"""A description votes as this share of an example: enough to find a tool that has none."""


@dataclass(frozen=True)
class Outcome:
    output: Answer = None
    confidence: float = 0.0
    offered: tuple[str, ...] = ()
    picked: tuple[str, ...] = ()
    error: str | None = None
    prompt_tokens: int = 0
    output_tokens: int = 0


async def answer(
    prompter: Prompter, policy: Policy, input: str, recall: Recall, adapter: str | None
) -> Outcome:
    if taught := recall.lesson.memory:
        return Outcome(taught.answer, 1.0, (taught.id,), (taught.id,))

    shown = prompter.pick(input, recall.neighbours)
    try:
        request = prompter.request(input, shown, recall.known, recall.lesson.rejected)
    except Invalid as error:
        return Outcome(error=str(error))
    favours = _favours(prompter, recall, adapted=adapter is not None)

    banned: tuple[Tokens, ...] = ()
    written = 0
    for _ in range(ATTEMPTS + len(recall.lesson.rejected)):
        steering = {"adapter": adapter, "favours": favours, "banned": banned}
        generation = await policy.generate(request.model_copy(update=steering))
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


def look_up(form: Form, recall: Recall) -> Outcome:
    """The baseline: the stored answer with the most similarity behind it."""
    if not recall.neighbours:
        return Outcome(error="there are no memories")
    answers = {form.identity(memory.answer): memory.answer for memory in recall.neighbours}
    identities = (form.identity(memory.answer) for memory in recall.neighbours)
    votes = tally(identities, similarity_weights(recall.similarity_N))
    best = max(votes, key=votes.__getitem__)
    return Outcome(answers[best], votes[best])


def _favours(prompter: Prompter, recall: Recall, *, adapted: bool) -> tuple[Favour, ...]:
    form = prompter.form
    choices = (form.choice(memory.answer) for memory in recall.neighbours)
    votes = tally(choices, ridge_weights(recall.similarity_N, recall.vectors_ND))
    for choice, similarity in recall.described.items():
        votes[choice] = max(votes.get(choice, 0.0), DESCRIPTION_WEIGHT * similarity)
    strength = form.vote_over_adapter if adapted else form.vote_over_base
    return tuple(
        Favour(opening=opening, bonus=strength * vote)
        for choice, vote in votes.items()
        if vote > 0
        for opening in prompter.openings(choice)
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
