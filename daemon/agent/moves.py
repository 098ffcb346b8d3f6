"""One turn of the model: a valid answer, or a call."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from habitd.daemon.agent.actor import Actor
from habitd.daemon.agent.forms import Form, Invalid
from habitd.daemon.agent.policy import Generation, Tokens
from habitd.daemon.agent.prompt import Prompter
from habitd.daemon.agent.recall import Recall
from habitd.daemon.agent.steering import drafts, favours
from habitd.daemon.agent.tools import CALL
from habitd.store.errors import TooLarge
from habitd.store.events import Answer, Call, Step
from habitd.store.experience import Memory
from habitd.store.notes import Note


@dataclass(frozen=True)
class Scene:
    """What the model has in view, but for its own steps."""

    recall: Recall
    shown: Sequence[Memory]
    notes: Sequence[Note]

    @classmethod
    def of(cls, prompter: Prompter, selected: Recall) -> "Scene":
        notes = prompter.pick_notes(selected.input, [offer.note for offer in selected.offers])
        ranked, most = selected.neighbours, prompter.spec.memories
        if taught := selected.lesson.memory:  # what was said of this very input is always shown
            ranked, most = (taught, *selected.without([taught.id]).neighbours), max(most, 1)
        return cls(selected, prompter.pick(selected.input, ranked, notes, most), notes)

    @property
    def picked(self) -> tuple[str, ...]:
        return (*(one.id for one in reversed(self.shown)), *(one.id for one in self.notes))


@dataclass(frozen=True)
class Move:
    output: Answer = None
    call: Call | None = None
    probability: float = 0.0
    error: str | None = None
    prompt_tokens: int = 0
    output_tokens: int = 0
    partial: str | None = None


async def next_move(
    actor: Actor,
    scene: Scene,
    steps: Sequence[Step] = (),
    *,
    last: bool = True,
    attempts: int = 1,
    avoid: Collection[Answer] = (),
    guess: Answer = None,
) -> Move:
    """The last move is an answer that was checked. Before that, a query is left to its trial."""
    prompter, recall = actor.prompter, scene.recall
    rejected = (*recall.lesson.rejected, *avoid)
    try:
        request = prompter.request(
            recall.input, scene.shown, recall.known, rejected, scene.notes, steps, may_call=not last
        )
    except (Invalid, TooLarge) as error:
        return Move(error=str(error))
    steering = {
        "adapter": actor.adapter,
        "favours": favours(prompter, recall, steps, adapted=actor.adapter is not None),
        "drafts": drafts(prompter, recall, guess),
    }

    banned: tuple[Tokens, ...] = ()
    written, said, fault = 0, None, None
    for _ in range(attempts):
        asking = request.model_copy(update=steering | {"banned": banned})
        generation = await actor.policy.generate(asking)
        written += len(generation.tokens)
        try:
            said, fault = _read(prompter, generation, scene, rejected, last=last), None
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
        return Move(None, None, 0.0, fault, *cost, prompter.chat.read(kept) if cut else None)
    if isinstance(said, Call):
        return Move(None, said, generation.probability, None, *cost)
    return Move(_amended(prompter.form, said, recall), None, generation.probability, None, *cost)


def _amended(form: Form, output: Answer, recall: Recall) -> Answer:
    amended = form.amend(recall.input, output, recall.neighbours)
    if amended == output or amended in recall.lesson.rejected:
        return output
    try:
        return form.check(amended)
    except Invalid:
        return output


def _cut_off(prompter: Prompter, generation: Generation) -> bool:
    return generation.tokens[-1:] != (prompter.chat.stop,)


def _read(
    prompter: Prompter,
    generation: Generation,
    scene: Scene,
    rejected: Collection[Answer],
    *,
    last: bool,
) -> Answer | Call:
    form, repertoire = prompter.form, prompter.repertoire
    if _cut_off(prompter, generation):
        raise Invalid(f"the answer ran past max_output_tokens ({prompter.spec.max_output_tokens})")
    text = prompter.chat.read(generation.tokens)
    try:
        if repertoire.calls and text.startswith(CALL):
            if last:
                raise Invalid("it called a tool when its steps or its time had run out")
            return repertoire.read_call(text, scene.notes)
        output = text.strip() if repertoire.tries and not last else form.check(form.read(text))
    except Invalid as error:
        raise Invalid(f"the model gave no valid answer: {error}") from None
    if output in rejected:
        raise Invalid("the model found only answers that were rejected for this input")
    return output
