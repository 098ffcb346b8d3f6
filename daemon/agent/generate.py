"""One turn of the model: a valid answer, or a tool call."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from habitd.daemon.agent.prompt import PromptContext, Prompter, step_text
from habitd.daemon.agent.streaming import Listener, streamed
from habitd.daemon.memory.recall import RELEVANT, Recall, ridge_weights, tally
from habitd.daemon.models.base import Bias, Completion, Policy, StopReason, Usage
from habitd.daemon.outputs.base import CALL, Invalid, OutputFormat
from habitd.store.errors import TooLarge
from habitd.store.experience import Memory
from habitd.store.outputs import Output, Text
from habitd.store.records import Call, Step

DESCRIPTION_WEIGHT = 0.25
"""A description votes as this share of an example: enough to find a tool that has none."""
LEAST_PREDICTED = 0.01  # the encoder gives every choice some chance
FIRST_CALL_BONUS = 1.5
"""Logits for a first call if no tool has side effects: a small model would rather guess."""


@dataclass(frozen=True)
class Actor:
    """An agent's prompts, with the model and the adapter that answer them."""

    prompter: Prompter
    policy: Policy
    adapter: str | None = None  # path of a LoRA GGUF
    listener: Listener | None = None  # only if nothing will change or replace the turn's text


@dataclass(frozen=True, kw_only=True)
class ModelTurn:
    stop: StopReason = StopReason.DONE
    output: Output | None = None  # if it is DONE
    call: Call | None = None  # if it is a TOOL_CALL
    error: str | None = None  # for any other reason
    partial: str | None = None  # what was written before the LENGTH limit
    score: float = 0.0  # from 0 to 1; the model's is the probability of its output
    usage: Usage = Usage()


async def next_turn(
    actor: Actor,
    context: PromptContext,
    steps: Sequence[Step] = (),
    *,
    last: bool = True,
    attempts: int = 1,
    avoid: Collection[Output] = (),
    guess: Output | None = None,
) -> ModelTurn:
    """Generates up to `attempts` times, until the output is valid and not rejected.

    The `last` turn may not call a tool. `guess` is a likely output, which only saves time.
    """
    prompter, recall = actor.prompter, context.recall
    rejected = (*recall.lesson.rejected, *avoid)
    try:
        request = prompter.request(context, rejected, steps, may_call=not last)
    except (Invalid, TooLarge) as error:
        return ModelTurn(stop=StopReason.FAILED, error=str(error))
    request = replace(
        request,
        adapter=actor.adapter,
        biases=biases(prompter, recall, steps, adapted=actor.adapter is not None),
        drafts=_drafts(prompter, recall, guess),
    )
    while True:
        completion = await streamed(
            actor.policy, request, prompter.format, rejected, actor.listener
        )
        turn = _read(prompter, completion, context, rejected, last=last)
        retry = turn.stop is StopReason.INVALID and not completion.forced
        if not retry or len(request.failed) + 1 >= attempts:
            retried = Usage(output_tokens=sum(one.usage.output_tokens for one in request.failed))
            return replace(turn, usage=completion.usage + retried)
        request = replace(request, failed=(*request.failed, completion))


def biases(
    prompter: Prompter, recall: Recall, steps: Sequence[Step] = (), *, adapted: bool
) -> tuple[Bias, ...]:
    """The neighbours' vote, as logit biases on the openings of their answers."""
    format, actions = prompter.format, prompter.actions
    made = sum(not step.trial and not step.failed for step in steps)
    # Equal answers, such as 1 and 1.0, vote for the nearest one's spelling.
    spelt = {memory.answer: memory.answer for memory in reversed(recall.neighbours)}

    def choice(memory: Memory) -> str:
        """A memory with calls votes for its next call, since its answer rested on the results."""
        if not memory.calls:
            return format.choice(spelt[memory.answer])
        sound = made < len(memory.calls) and not memory.corrected
        return f"{CALL}{memory.calls[made].call.tool}" if sound else ""

    weights_N = ridge_weights(recall.similarity_N, recall.vectors_ND)
    votes = tally(map(choice, recall.neighbours), weights_N)
    votes.pop("", None)
    for name, similarity in recall.described.items():
        votes[name] = max(votes.get(name, 0.0), DESCRIPTION_WEIGHT * similarity)
    votes = {**recall.predicted} or votes  # the encoder has weighed both of those already
    # Labels that a relevant note names get the top bias, so that the vote cannot override the note.
    votes |= dict.fromkeys(_named_by_notes(recall), max(votes.values(), default=0.0))
    strength = format.vote_over_adapter if adapted else format.vote_over_base
    found = [
        bias
        for name, vote in votes.items()
        if vote > (LEAST_PREDICTED if recall.predicted else 0)
        for bias in _openings(format, name, strength * vote)
    ]
    if actions.calls and not actions.acts and not steps:
        found.append(Bias(CALL.strip(), FIRST_CALL_BONUS))
    return tuple(found)


def _openings(format: OutputFormat, choice: str, bonus: float) -> list[Bias]:
    """Each bias runs past the choice, so that a vote for `light` is none for `light_on`."""
    after = (' {"', " {}") if choice.startswith(CALL) else format.after_choice
    return [Bias(choice + more, bonus) for more in after] or [Bias(choice, bonus, whole=True)]


def _named_by_notes(recall: Recall) -> list[str]:
    notes = (offer.note.noted for offer in recall.offers if offer.relevance >= RELEVANT)
    return [choice for noted in notes for choice in recall.named_in(noted.advice or noted.text)]


def _drafts(prompter: Prompter, recall: Recall, guess: Output | None) -> tuple[str, ...]:
    """Drafts for speculative decoding: answers tend to follow a neighbour's, or the input."""
    format = prompter.format
    texts = [format.write(guess)] if guess else []
    for memory in recall.neighbours:
        texts += [*map(step_text, memory.calls), format.write(memory.answer)]
    return (*texts, prompter.shortened(recall.input))


def _read(
    prompter: Prompter,
    completion: Completion,
    context: PromptContext,
    rejected: Collection[Output],
    *,
    last: bool,
) -> ModelTurn:
    format, actions, text = prompter.format, prompter.actions, completion.text
    if completion.stop is StopReason.LENGTH:
        error = f"the answer ran past max_output_tokens ({prompter.spec.max_output_tokens})"
        return ModelTurn(stop=StopReason.LENGTH, error=error, partial=text)
    try:
        if actions.calls and text.startswith(CALL):
            if last:
                raise Invalid("it called a tool when its steps or its time had run out")
            call = actions.read_call(text, context.notes)
            return ModelTurn(stop=StopReason.TOOL_CALL, call=call, score=completion.probability)
        # Before the last turn a query is checked by running it, which gives the model the error.
        unchecked = actions.runs_queries and not last
        output = Text(text.strip()) if unchecked else format.check(format.read(text))
    except Invalid as fault:
        return ModelTurn(stop=StopReason.INVALID, error=f"the model gave no valid answer: {fault}")
    if output in rejected:
        error = "the model found only answers that were rejected for this input"
        return ModelTurn(stop=StopReason.INVALID, error=error)
    return ModelTurn(output=_repaired(format, output, context.recall), score=completion.probability)


def _repaired(format: OutputFormat, output: Output, recall: Recall) -> Output:
    repaired = format.repair(recall.input, output, recall.neighbours)
    if repaired == output or repaired in recall.lesson.rejected:
        return output
    try:
        return format.check(repaired)
    except Invalid:
        return output
