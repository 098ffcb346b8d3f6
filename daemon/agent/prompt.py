"""Builds an agent's prompts within its token budget."""

import copy
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Self

from habitd.daemon.config.agent import AgentSpec
from habitd.daemon.models.base import TokenRequest, Tokens
from habitd.daemon.models.template import ChatTemplate, Turn
from habitd.daemon.outputs.actions import ActionSpace
from habitd.daemon.outputs.base import CALL, OutputFormat
from habitd.daemon.text import abridged, to_json
from habitd.store.errors import TooLarge, Unavailable
from habitd.store.events import Answer, Step, ToolSpec
from habitd.store.experience import Memory
from habitd.store.notes import Note

CONDENSED = 80  # characters of a result

Dialogue = tuple[list[Turn], str]
"""Finished turns, and what the model is to answer next."""


def step_text(step: Step) -> str:
    call = step.call
    return (
        str(call.arguments["sql"]) if step.trial else f"{CALL}{call.tool} {to_json(call.arguments)}"
    )


def dialogue(question: str, steps: Sequence[Step], lengths: Sequence[int]) -> Dialogue:
    """Each result is cut to its length."""
    heard = [question]
    for step, most in zip(steps, lengths, strict=True):
        result = abridged(step.result or "", most)
        if step.trial:  # a small model answers the last thing that it was told
            heard.append(f"That query failed ({result}). Write another for: {question}")
        else:
            heard.append(
                f"{'Error from' if step.failed else 'Result of'} {step.call.tool}: {result}"
            )
    return list(zip(heard, map(step_text, steps), strict=False)), heard[-1]


def condensed(question: str, steps: Sequence[Step]) -> Dialogue:
    return dialogue(question, steps, [CONDENSED] * len(steps))


def fitted(question: str, steps: Sequence[Step], fits: Callable[[Dialogue], bool]) -> Dialogue:
    """The fullest account that fits. Whatever is left out is said to be."""
    steps = [step for step in steps if step.result is not None and (step.failed or not step.trial)]
    if fitting := next(filter(fits, _accounts(question, steps)), None):
        return fitting
    raise TooLarge("the last tool call leaves no room for an answer: raise max_prompt_tokens")


def _accounts(question: str, steps: Sequence[Step]) -> Iterator[Dialogue]:
    """Older results are condensed first, then the newest is cut; the oldest steps go last."""
    for dropped in range(max(len(steps), 1)):
        kept = steps[dropped:]
        asked = f"{question}\n({dropped} earlier steps are left out.)" if dropped else question
        lengths = [len(step.result or "") for step in kept]
        yield dialogue(asked, kept, lengths)
        for place in range(len(kept)):
            while lengths[place] > CONDENSED:
                newest = place == len(kept) - 1
                lengths[place] = max(lengths[place] * 3 // 4 if newest else 0, CONDENSED)
                yield dialogue(asked, kept, lengths)


class Prompter:
    """Fixed text comes first and memories last, so that the start stays in the KV cache."""

    def __init__(
        self, name: str, spec: AgentSpec, chat: ChatTemplate, tools: Sequence[ToolSpec] = ()
    ) -> None:
        self.name, self.spec, self.chat = name, spec, chat
        self.actions = ActionSpace(spec, tools)
        self.format = self.actions.format
        self._earlier: Sequence[Turn] = ()
        self._facts: Sequence[str] = ()
        self._compose()
        self._check_room()

    def adapted(
        self, format: OutputFormat, system: str = "", most_tokens: int | None = None
    ) -> Self:
        """For one caller, whose instructions follow the owner's."""
        spec, new = self.spec, copy.copy(self)
        changes = {
            "instructions": f"{spec.instructions}\n{system}" if system else spec.instructions,
            "max_output_tokens": min(most_tokens or spec.max_output_tokens, spec.max_output_tokens),
        }
        new.spec, new.format = spec.model_copy(update=changes), format
        new._compose()
        new._check_room()
        return new

    def situated(self, input: str, earlier: Sequence[Turn], facts: Sequence[str]) -> Self:
        """With the latest turns and the first facts, in up to half of the room for memories."""
        new = copy.copy(self)
        most = self._size(([], input)) + self.room(input) // 2
        for name, parts in (("_facts", [*facts]), ("_earlier", [*reversed(earlier)])):
            for count in range(1, len(parts) + 1):
                before = getattr(new, name)
                setattr(new, name, parts[:count][::-1])
                if new._size(([], input)) > most:
                    setattr(new, name, before)
                    break
        return new

    def _check_room(self) -> None:
        if self._frame >= self.spec.max_prompt_tokens:
            raise TooLarge(
                f"the instructions, schema and tools take {self._frame} tokens, which leaves no "
                f"room for a task: raise max_prompt_tokens ({self.spec.max_prompt_tokens})"
            )

    def refresh(self) -> bool:
        """Follows a change of the database's schema. Returns whether there was one."""
        with suppress(Unavailable):
            if self.actions.refresh():
                self._compose()
                return True
        return False

    def fits(self, input: str) -> bool:
        return self._size(([], input)) <= self.spec.max_prompt_tokens

    def admit(self, input: str) -> None:
        """Raises TooLarge. A byte is three tokens at most, so a short input needs no count."""
        if self._frame + 3 * (len(input.encode()) + 1) > self.spec.max_prompt_tokens:
            self.room(input)

    def room(self, input: str) -> int:
        """Tokens left for memories. Nothing is cut: an input that does not fit is refused."""
        needed, limit = self._size(([], input)), self.spec.max_prompt_tokens
        if needed > limit:
            raise TooLarge(
                f"the input is too large for the context: its prompt takes {needed} tokens, and "
                f"max_prompt_tokens of agent {self.name} is {limit}"
            )
        return (limit - needed) // (2 if self.spec.max_steps > 1 else 1)  # steps get the rest

    def pick_notes(self, input: str, best_first: Sequence[Note]) -> list[Note]:
        room, picked = self.room(input), list[Note]()
        for note in best_first:
            if self._cost(input, [*picked, note]) <= room:
                picked.append(note)
        return picked

    def pick(
        self, input: str, best_first: Sequence[Memory], notes: Sequence[Note] = (), most: int = 0
    ) -> list[Memory]:
        """The best memories that fit beside the notes. The very best stands next to the task."""
        room, picked = self.room(input) - self._cost(input, notes), list[Memory]()
        for memory in best_first:
            if len(picked) == (most or self.spec.memories):
                break
            if (cost := sum(len(self.chat.turn(turn)) for turn in self._turns(memory))) <= room:
                room -= cost
                picked.append(memory)
        return picked[::-1]

    def prompt(
        self,
        input: str,
        shown: Sequence[Memory],
        notes: Sequence[Note] = (),
        steps: Sequence[Step] = (),
    ) -> Tokens:
        examples = [turn for memory in shown for turn in self._turns(memory)]
        account: Dialogue = ([], _question(input, notes))
        if steps:
            account = fitted(account[1], steps, partial(self._fits_after, examples))
        return self._render(examples, account)

    def completion(self, memory: Memory) -> Tokens:
        return self.chat.completion(self.format.write(memory.answer))

    def openings(self, choice: str) -> list[Tokens]:
        """Each runs past the choice's end, so that a vote for `light` is none for `light_on`."""
        after = (' {"', " {}") if choice.startswith(CALL) else self.format.after_choice
        longer = [self.chat.tokenizer.text(choice + more) for more in after]
        return longer or [self.chat.completion(choice)]

    def request(
        self,
        input: str,
        shown: Sequence[Memory],
        known: Collection[str],
        rejected: Collection[Answer] = (),
        notes: Sequence[Note] = (),
        steps: Sequence[Step] = (),
        *,
        may_call: bool = False,
    ) -> TokenRequest:
        """`known` are the choices that feedback has named so far."""
        rules, move = self.format.grammar(known, rejected), "answer"
        if may_call and self.actions.calls:
            rules, move = f"{rules}\n{self.actions.grammar(notes)}", "(answer | call)"
        lead = '" " ' if self.chat.lead else ""
        return TokenRequest(
            agent=self.name,
            prompt=self.prompt(input, shown, notes, steps),
            fixed=self._fixed,
            grammar=f"start: {lead}{move}\n{rules}",
            options=self.format.options(known, rejected) if move == "answer" else (),
            stop=self.chat.stop,
            max_tokens=self.spec.max_output_tokens,
        )

    def probe(self, adapter: str | None) -> TokenRequest:
        """A request with no task, for the policy to prepare for."""
        request = self.request("", (), known=["one", "another"], may_call=True)
        return request.model_copy(update={"adapter": adapter})

    def _compose(self) -> None:
        menu, most = self.format.menu(), self.spec.max_prompt_tokens // 2
        if not self.chat.long_menus:
            most = min(most, self.format.menu_tokens)
        if len(self.chat.tokenizer.text(menu)) > most:
            menu = ""
        parts = (self.spec.instructions, self.format.brief(), menu, self.actions.brief())
        self.system = "\n".join(filter(None, parts))
        self._fixed, self._frame = len(self.chat.opening(self.system)), self._size(([], ""))

    def _turns(self, memory: Memory) -> list[Turn]:
        turns, last = condensed(memory.input, memory.calls)
        return [*turns, (last, self.format.write(memory.answer))]

    def _cost(self, input: str, notes: Sequence[Note]) -> int:
        text = self.chat.tokenizer.text
        return len(text(_question(input, notes))) - len(text(input)) if notes else 0

    def _fits_after(self, examples: Sequence[Turn], account: Dialogue) -> bool:
        return len(self._render(examples, account)) <= self.spec.max_prompt_tokens

    def _size(self, account: Dialogue) -> int:
        return len(self._render((), account))

    def _render(self, examples: Sequence[Turn], account: Dialogue) -> Tokens:
        question = "\n".join([*(f"Now: {fact}" for fact in self._facts), account[1]])
        return self.chat.prompt(self.system, [*examples, *self._earlier, *account[0]], question)


def _question(input: str, notes: Sequence[Note]) -> str:
    """Notes come after the input, the best last: there a small model heeds them most."""
    return "\n".join([input, *map(_line, reversed(notes))])


def _line(note: Note) -> str:
    if routine := note.noted.routine:
        return f"Tool {note.id}({', '.join(routine.parameters)}): {note.noted.text}"
    return f"Note: {note.noted.text}"
