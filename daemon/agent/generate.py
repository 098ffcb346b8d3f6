"""An agent with the model that speaks for it, and what came of a task."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from habitd.daemon.agent.prompt import Prompter, step_text
from habitd.daemon.memory.recall import RELEVANT, Recall, ridge_weights, tally
from habitd.daemon.models.base import Generation, LogitBias, Policy, Tokens
from habitd.daemon.outputs.base import CALL, Invalid, OutputFormat
from habitd.store.errors import TooLarge
from habitd.store.events import Answer, Call, Route, Step
from habitd.store.experience import Memory
from habitd.store.notes import Note

DESCRIPTION_WEIGHT = 0.25
"""A description votes as this share of an example: enough to find a tool that has none."""

CURIOSITY = 1.5
"""Logits for a first call if no tool has side effects: a small model would rather guess."""


@dataclass(frozen=True)
class Actor:
    prompter: Prompter
    policy: Policy
    adapter: str | None = None  # path of a LoRA GGUF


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
    chances: Mapping[str, float] = field(default_factory=dict)
    partial: str | None = None

    def reaches(self, threshold: float | None) -> bool:
        return threshold is not None and not self.error and self.confidence >= threshold


@dataclass(frozen=True)
class PromptContext:
    """What the model has in view, but for its own steps."""

    recall: Recall
    shown: Sequence[Memory]
    notes: Sequence[Note]

    @classmethod
    def of(cls, prompter: Prompter, selected: Recall) -> "PromptContext":
        notes = prompter.pick_notes(selected.input, [offer.note for offer in selected.offers])
        ranked, most = selected.neighbours, prompter.spec.memories
        if taught := selected.lesson.memory:  # what was said of this very input is always shown
            ranked, most = (taught, *selected.without([taught.id]).neighbours), max(most, 1)
        return cls(selected, prompter.pick(selected.input, ranked, notes, most), notes)

    @property
    def picked(self) -> tuple[str, ...]:
        return (*(one.id for one in reversed(self.shown)), *(one.id for one in self.notes))


@dataclass(frozen=True)
class ModelTurn:
    output: Answer = None
    call: Call | None = None
    probability: float = 0.0
    error: str | None = None
    prompt_tokens: int = 0
    output_tokens: int = 0
    partial: str | None = None


async def next_turn(
    actor: Actor,
    context: PromptContext,
    steps: Sequence[Step] = (),
    *,
    last: bool = True,
    attempts: int = 1,
    avoid: Collection[Answer] = (),
    guess: Answer = None,
) -> ModelTurn:
    """The last move is an answer that was checked. Before that, a query is left to its trial."""
    prompter, recall = actor.prompter, context.recall
    rejected = (*recall.lesson.rejected, *avoid)
    try:
        request = prompter.request(
            recall.input,
            context.shown,
            recall.known,
            rejected,
            context.notes,
            steps,
            may_call=not last,
        )
    except (Invalid, TooLarge) as error:
        return ModelTurn(error=str(error))
    steering = {
        "adapter": actor.adapter,
        "favours": biases(prompter, recall, steps, adapted=actor.adapter is not None),
        "drafts": drafts(prompter, recall, guess),
    }

    banned: tuple[Tokens, ...] = ()
    written, said, fault = 0, None, None
    for _ in range(attempts):
        asking = request.model_copy(update=steering | {"banned": banned})
        generation = await actor.policy.generate(asking)
        written += len(generation.tokens)
        try:
            said, fault = _read(prompter, generation, context, rejected, last=last), None
        except Invalid as error:
            fault = str(error)
        if not fault or generation.closest_call is None or _cut_off(prompter, generation):
            break
        # Go the other way at the point where the model was least sure.
        banned += (generation.tokens[: generation.closest_call + 1],)

    cost = len(request.prompt), written
    if fault:
        cut = _cut_off(prompter, generation)
        kept = (*generation.tokens[: request.max_tokens], request.stop)
        return ModelTurn(None, None, 0.0, fault, *cost, prompter.chat.read(kept) if cut else None)
    if isinstance(said, Call):
        return ModelTurn(None, said, generation.probability, None, *cost)
    return ModelTurn(
        _amended(prompter.format, said, recall), None, generation.probability, None, *cost
    )


def _amended(format: OutputFormat, output: Answer, recall: Recall) -> Answer:
    amended = format.amend(recall.input, output, recall.neighbours)
    if amended == output or amended in recall.lesson.rejected:
        return output
    try:
        return format.check(amended)
    except Invalid:
        return output


def _cut_off(prompter: Prompter, generation: Generation) -> bool:
    return generation.tokens[-1:] != (prompter.chat.stop,)


def _read(
    prompter: Prompter,
    generation: Generation,
    context: PromptContext,
    rejected: Collection[Answer],
    *,
    last: bool,
) -> Answer | Call:
    format, actions = prompter.format, prompter.actions
    if _cut_off(prompter, generation):
        raise Invalid(f"the answer ran past max_output_tokens ({prompter.spec.max_output_tokens})")
    text = prompter.chat.read(generation.tokens)
    try:
        if actions.calls and text.startswith(CALL):
            if last:
                raise Invalid("it called a tool when its steps or its time had run out")
            return actions.read_call(text, context.notes)
        output = text.strip() if actions.tries and not last else format.check(format.read(text))
    except Invalid as error:
        raise Invalid(f"the model gave no valid answer: {error}") from None
    if output in rejected:
        raise Invalid("the model found only answers that were rejected for this input")
    return output


def biases(
    prompter: Prompter, recall: Recall, steps: Sequence[Step] = (), *, adapted: bool
) -> tuple[LogitBias, ...]:
    format, actions = prompter.format, prompter.actions
    made = sum(not step.trial and not step.failed for step in steps)

    def choice(memory: Memory) -> str:
        """An answer that rested on a tool's result says nothing about this one."""
        if not memory.calls:
            return format.choice(memory.answer)
        sound = made < len(memory.calls) and not memory.corrected
        return f"{CALL}{memory.calls[made].call.tool}" if sound else ""

    weights_N = ridge_weights(recall.similarity_N, recall.vectors_ND)
    votes = tally(map(choice, recall.neighbours), weights_N)
    votes.pop("", None)
    for name, similarity in recall.described.items():
        votes[name] = max(votes.get(name, 0.0), DESCRIPTION_WEIGHT * similarity)
    # Or the vote would drown any tip. The model reads whether it speaks for or against them.
    votes |= dict.fromkeys(_named(recall), max(votes.values(), default=0.0))

    strength = format.vote_over_adapter if adapted else format.vote_over_base
    found = [
        LogitBias(opening=opening, bonus=strength * vote)
        for name, vote in votes.items()
        if vote > 0
        for opening in prompter.openings(name)
    ]
    if actions.calls and not actions.acts and not steps:
        found.append(LogitBias(opening=prompter.chat.tokenizer.text(CALL.strip()), bonus=CURIOSITY))
    return tuple(found)


def drafts(prompter: Prompter, recall: Recall, guess: Answer) -> tuple[Tokens, ...]:
    """An answer tends to follow a neighbour's, and to quote the input where it does not."""
    texts = [] if guess is None else [prompter.format.write(guess)]
    for memory in recall.neighbours:
        texts += [*map(step_text, memory.calls), prompter.format.write(memory.answer)]
    return tuple(map(prompter.chat.tokenizer.text, [*texts, recall.input]))


def _named(recall: Recall) -> list[str]:
    """The labels or tools that the notes in view speak of."""
    texts = [
        o.note.noted.advice or o.note.noted.text for o in recall.offers if o.relevance >= RELEVANT
    ]
    return [choice for text in texts for choice in recall.named_in(text)]
