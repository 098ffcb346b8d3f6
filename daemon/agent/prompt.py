"""Builds an agent's prompts within its token budget."""

import copy
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from typing import Self

from habitd.daemon.agent.excerpt import Gaps, gaps, without
from habitd.daemon.config.agent import AgentSpec
from habitd.daemon.memory.recall import Recall
from habitd.daemon.models.base import Prompt, Request, Shape, TokenCounter, Turn
from habitd.daemon.outputs.actions import ActionSpace
from habitd.daemon.outputs.base import CALL, HOW_TO_CALL, OutputFormat
from habitd.daemon.outputs.sql_guided import GuidedSqlFormat
from habitd.daemon.outputs.tool_calls import ToolCallFormat, has_several
from habitd.daemon.text import abridged, to_json
from habitd.store.errors import TooLarge, Unavailable
from habitd.store.experience import Memory
from habitd.store.notes import Note
from habitd.store.outputs import Output
from habitd.store.records import Step, ToolSpec

CONDENSED = 80  # characters of a tool's result
SHORTEST_INPUT = 32  # tokens, below which an input is refused and not cut
LABEL_EXAMPLE = 32  # tokens of a long example: the vote, not the prompt, tells labels apart

Dialogue = tuple[list[Turn], str]
"""Finished turns, and what the model is to answer next."""


@dataclass(frozen=True)
class PromptContext:
    """A recall, and the part of it that the prompt shows."""

    recall: Recall
    shown: Sequence[Memory] = ()  # the best last
    notes: Sequence[Note] = ()

    @property
    def picked(self) -> tuple[str, ...]:
        return (*(one.id for one in reversed(self.shown)), *(one.id for one in self.notes))


class Prompter:
    """Fixed text comes first and memories last, so that the start stays in the KV cache."""

    def __init__(
        self,
        name: str,
        spec: AgentSpec,
        tokens: TokenCounter,
        tools: Sequence[ToolSpec] = (),
        *,
        today: Callable[[], date] = date.today,
        shows_data: bool = True,
    ) -> None:
        """Without `shows_data`, no value of the agent's database goes into a prompt."""
        self.name, self.spec, self.tokens = name, spec, tokens
        self._today, self._shows_data = today, shows_data
        self.actions = ActionSpace(spec, tools)
        self.format = self.actions.format
        self._has_caller = False
        self._earlier: Sequence[Turn] = ()
        self._facts: Sequence[str] = ()
        self._compose()
        self._check_room()

    @property
    def takes_shortcuts(self) -> bool:
        return self.spec.shortcuts and not self.actions.calls

    def adapted(
        self, format: OutputFormat, system: str = "", most_tokens: int | None = None
    ) -> Self:
        """A copy for one caller, whose instructions follow the owner's."""
        spec, new = self.spec, copy.copy(self)
        changes = {
            "instructions": f"{spec.instructions}\n{system}" if system else spec.instructions,
            "max_output_tokens": min(most_tokens or spec.max_output_tokens, spec.max_output_tokens),
        }
        new.spec, new.format, new._has_caller = spec.model_copy(update=changes), format, True
        new._compose()
        new._check_room()
        return new

    def with_context(self, input: str, earlier: Sequence[Turn], facts: Sequence[str]) -> Self:
        """A copy that shows the first facts and latest turns, in up to half of the free room."""
        new = self._fitted(input)
        room, input = new.room(input), new.shortened(input)
        most = new._size(input) + room // 2
        for name, parts in (("_facts", [*facts]), ("_earlier", [*reversed(earlier)])):
            for count in range(1, len(parts) + 1):
                before = getattr(new, name)
                setattr(new, name, parts[:count][::-1])
                if new._size(input) > most:
                    setattr(new, name, before)
                    break
        return new

    def refresh(self) -> bool:
        """Follows a change of the database's schema. Returns whether there was one."""
        with suppress(Unavailable):
            if self.actions.refresh():
                self._compose()
                return True
        return False

    def fits(self, input: str) -> bool:
        """Whether the input fits, whole or shortened."""
        return self._input_share >= SHORTEST_INPUT or not self._input_gaps(input)

    def shortened(self, input: str) -> str:
        """The input as the prompt shows it."""
        return without(input, self._input_gaps(input))

    def left_out(self, input: str, shown: Sequence[Memory]) -> dict[str, Gaps]:
        """What a prompt lacks of the "input", and of each example by its id."""
        examples = {memory.id: self._example_gaps(memory.input) for memory in shown}
        found = {"input": self._input_gaps(input), **examples}
        return {name: cut for name, cut in found.items() if cut}

    def admit(self, input: str) -> None:
        """Raises TooLarge if the input does not fit, even shortened."""
        if not self.fits(input):
            self._fitted(input).room(input)

    def room(self, input: str) -> int:
        """Tokens left for memories. Raises TooLarge if the input does not fit."""
        needed, limit = self._size(self._hinted(input)), self.spec.max_prompt_tokens
        if not self.fits(input):
            raise TooLarge(
                f"the input is too large for the context: the instructions leave it {self._free} "
                f"tokens, as max_prompt_tokens of agent {self.name} is {limit}"
            )
        return (limit - needed) // (2 if self.spec.max_steps > 1 else 1)  # steps get the rest

    def answer_size(self, answer: Output) -> int:
        return self.tokens.count(self.format.write(answer))

    def context(self, selected: Recall) -> PromptContext:
        """The best of the selected notes and examples that fit the prompt."""
        notes = self.pick_notes(selected.input, [offer.note for offer in selected.offers])
        ranked, most = selected.neighbours, self.spec.memories
        if taught := selected.lesson.memory:  # this very input's verified answer is always shown
            ranked, most = (taught, *selected.without([taught.id]).neighbours), max(most, 1)
        room = self.room(selected.input) - self._notes_size(selected.input, notes)
        shown: list[Memory] = []
        for memory in ranked:
            if len(shown) == most:
                break
            if (cost := sum(map(self.tokens.count_turn, self._turns(memory)))) <= room:
                room -= cost
                shown.append(memory)
        return PromptContext(selected, shown[::-1], notes)

    def pick_notes(self, input: str, best_first: Sequence[Note]) -> list[Note]:
        room, picked = self.room(input), list[Note]()
        for note in best_first:
            if self._notes_size(input, [*picked, note]) <= room:
                picked.append(note)
        return picked

    def prompt(
        self,
        input: str,
        shown: Sequence[Memory] = (),
        notes: Sequence[Note] = (),
        steps: Sequence[Step] = (),
    ) -> Prompt:
        """Shows as much of the steps so far as fits. Raises TooLarge if the last one does not."""
        examples = [turn for memory in shown for turn in self._turns(memory)]
        question = _question(self._hinted(input), notes)
        if not steps:
            return self._render(examples, ([], question))
        for dialogue in _ever_shorter(question, steps):
            prompt = self._render(examples, dialogue)
            if self.tokens.count_prompt(prompt) <= self.spec.max_prompt_tokens:
                return prompt
        raise TooLarge("the last tool call leaves no room for an answer: raise max_prompt_tokens")

    def request(
        self,
        context: PromptContext,
        rejected: Collection[Output] = (),
        steps: Sequence[Step] = (),
        *,
        may_call: bool = False,
    ) -> Request:
        """The prompt, with a grammar that leaves out the `rejected` answers where it can."""
        known, calling = context.recall.known, may_call and self.actions.calls
        if isinstance(self.format, GuidedSqlFormat):  # whose grammar admits their aliases
            known = [str(one.answer) for one in (*context.shown, *context.recall.neighbours)]
        rules = self.format.grammar(known, rejected)
        shape = self._shape(context.notes if calling else None)
        if isinstance(self.format, ToolCallFormat) and self._makes_one_call(context.recall):
            rules, shape = self.format.rules("answer"), replace(shape, several=False)
        return Request(
            agent=self.name,
            prompt=self.prompt(context.recall.input, context.shown, context.notes, steps),
            start="(answer | call)" if calling else "answer",
            rules=f"{rules}\n{self.actions.grammar(context.notes)}" if calling else rules,
            options=() if calling else self.format.options(known, rejected),
            shape=shape,
            max_tokens=self.spec.max_output_tokens,
        )

    def _makes_one_call(self, recall: Recall) -> bool:
        """Programs that were written for 0.1.0 read one call, so they get a list only if taught."""
        examples = filter(None, (recall.lesson.memory, *recall.neighbours))
        taught = any(has_several(one.answer) for one in examples)
        return not (taught or self._has_caller or self.spec.upstream)

    def _shape(self, notes: Sequence[Note] | None) -> Shape:
        """With `notes`, the agent's own tools and the learnt ones among them may be called too."""
        format, calls = self.format, self.actions.calls
        own = [] if notes is None else self.actions.callable(notes).tools
        manual = [format.brief(), self._menu] if format.tools else []
        return Shape(
            tools=[*own, *format.tools],
            must_call=format.must_call,
            several=bool(format.tools) and not own,
            call_prefix=CALL if calls else format.call_prefix,
            unprefixed=() if format.call_prefix else {tool.name for tool in format.tools},
            json_schema=format.json_schema,
            manual=[*manual, HOW_TO_CALL, calls.menu()] if calls else manual,
        )

    def probe(self, adapter: str | None) -> Request:
        """A request with no task, for the policy to prepare for."""
        context = PromptContext(Recall.of_nothing("", known=("one", "another")))
        return replace(self.request(context, may_call=True), adapter=adapter)

    def _compose(self, input: str = "") -> None:
        """Writes the instructions, with the longest menu that leaves room for the input."""
        limit = self.spec.max_prompt_tokens
        most = limit // 2 if self.tokens.long_menus else min(limit // 2, self.format.menu_tokens)
        for format in (self.format, *self.format.abridged()):
            fits = self.tokens.count(menu := format.menu()) <= most
            self._menu = menu if fits else ""
            parts = (self.spec.instructions, format.brief(), self._menu, self.actions.brief())
            self.format, self.system = format, "\n".join(filter(None, parts))
            if fits and self._size(input) < limit:
                break
        self._fixed_size = self._size("")

    def _fitted(self, input: str) -> Self:
        """A copy, with a shorter menu if the input then stays whole, or only then fits."""
        new = copy.copy(self)
        if self._input_gaps(input):
            new._compose(input)
        return copy.copy(self) if new._input_gaps(input) and self.fits(input) else new

    @property
    def _free(self) -> int:
        return self.spec.max_prompt_tokens - self._fixed_size

    @property
    def _input_share(self) -> int:
        """The tokens that a shortened input keeps. The rest is for memories and steps."""
        needs_less = self.spec.output == "label" or self.spec.max_steps > 1
        return self._free // 2 if needs_less else self._free * 3 // 4

    def _input_gaps(self, input: str) -> Gaps:
        return gaps(input, self.tokens.count, self._free, self._input_share)

    def _example_gaps(self, input: str) -> Gaps:
        """An example stays whole up to twice the length that a longer one is cut to."""
        most = max(LABEL_EXAMPLE, 0 if self.spec.output == "label" else self._free // 6)
        return gaps(input, self.tokens.count, 2 * most, most)

    def _check_room(self) -> None:
        if self._fixed_size >= self.spec.max_prompt_tokens:
            raise TooLarge(
                f"the instructions, schema and tools take {self._fixed_size} tokens, which leaves "
                f"no room for a task: raise max_prompt_tokens ({self.spec.max_prompt_tokens})"
            )

    def _hinted(self, input: str) -> str:
        """The shortened input, after what the database says of it, in up to a third of the room."""
        lines = [self.shortened(input)]
        if isinstance(self.format, GuidedSqlFormat):
            room = (self._free - self.tokens.count(lines[0])) // 3
            for hint in self.format.hints(lines[0], self._today(), values=self._shows_data):
                if (cost := self.tokens.count(f"{hint}\n")) <= room:
                    room -= cost
                    lines.insert(-1, hint)
        return "\n".join(lines)

    def _turns(self, memory: Memory) -> list[Turn]:
        input = without(memory.input, self._example_gaps(memory.input))
        turns, last = _dialogue(input, memory.calls, [CONDENSED] * len(memory.calls))
        return [*turns, (last, self.format.write(memory.answer))]

    def _notes_size(self, input: str, notes: Sequence[Note]) -> int:
        count, input = self.tokens.count, self.shortened(input)
        return count(_question(input, notes)) - count(input) if notes else 0

    def _size(self, input: str) -> int:
        return self.tokens.count_prompt(self._render((), ([], input)))

    def _render(self, examples: Sequence[Turn], dialogue: Dialogue) -> Prompt:
        question = "\n".join([*(f"Now: {fact}" for fact in self._facts), dialogue[1]])
        return Prompt(self.system, (*examples, *self._earlier, *dialogue[0]), question)


def step_text(step: Step) -> str:
    """A step as the model writes it."""
    arguments = step.call.arguments
    return str(arguments["sql"]) if step.trial else f"{CALL}{step.call.tool} {to_json(arguments)}"


def _question(input: str, notes: Sequence[Note]) -> str:
    """Notes come after the input, the best last: there a small model heeds them most."""
    return "\n".join([input, *map(_note_line, reversed(notes))])


def _note_line(note: Note) -> str:
    if template := note.noted.routine:
        return f"Tool {note.id}({', '.join(template.parameters)}): {note.noted.text}"
    text, stance = note.noted.text, note.noted.stance
    # A small model takes a fact without a full stop for an unfinished request.
    return f"Note: {text}." if stance and stance.slot and text[-1].isalnum() else f"Note: {text}"


def _dialogue(question: str, steps: Sequence[Step], lengths: Sequence[int]) -> Dialogue:
    """The steps as chat turns, with each result cut to its length."""
    messages = [question]
    for step, most in zip(steps, lengths, strict=True):
        result = abridged(step.result or "", most)
        if step.trial:  # a small model answers the last thing that it was told
            messages.append(f"That query failed ({result}). Write another for: {question}")
        else:
            opening = "Error from" if step.failed else "Result of"
            messages.append(f"{opening} {step.call.tool}: {result}")
    return list(zip(messages, map(step_text, steps), strict=False)), messages[-1]


def _ever_shorter(question: str, steps: Sequence[Step]) -> Iterator[Dialogue]:
    """Older results are condensed first, then the newest is cut; the oldest steps go last."""
    steps = [step for step in steps if step.result is not None and (step.failed or not step.trial)]
    for dropped in range(max(len(steps), 1)):
        kept = steps[dropped:]
        asked = f"{question}\n({dropped} earlier steps are left out.)" if dropped else question
        lengths = [len(step.result or "") for step in kept]
        yield _dialogue(asked, kept, lengths)
        for place in range(len(kept)):
            while lengths[place] > CONDENSED:
                newest = place == len(kept) - 1
                lengths[place] = max(lengths[place] * 3 // 4 if newest else 0, CONDENSED)
                yield _dialogue(asked, kept, lengths)
