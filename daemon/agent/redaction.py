"""Keeps the names, numbers and addresses of one task's example out of another task's answer.

An example is personal if it is about someone or something that the task does not mention. The
details of such an example are private, unless other examples show them to be common knowledge.
"""

import asyncio
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Literal

from pydantic import JsonValue

from habitd.daemon.agent.generate import Actor, ModelTurn, next_turn
from habitd.daemon.agent.prompt import PromptContext, Prompter
from habitd.daemon.agent.tool_loop import ATTEMPTS
from habitd.store.experience import Memory
from habitd.store.outputs import Calls, Output
from habitd.store.records import Step
from habitd.store.wording import COMMON, fold

LONG_NUMBER = 3  # digits from which a number may identify something
GREETING = 5  # terms at most, before the first comma
PROSE = 5  # terms at least; a shorter text is a value, which the model may have worked out

# Scripts whose words have no space between them, or before their endings.
_JOINED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7a3"
_TERM = re.compile(
    rf"""(?P<email>(?a:[\w.+-]{{1,64}}@[\w-]+(?:\.[\w-]+)+))
    |(?P<number>\#?\+?(?:[A-Za-z]{{1,8}}|[A-Z]{{1,8}}-)?\d(?:[A-Za-z\d]|[-./ ](?=\d))*)
    |(?=(?P<pair>[{_JOINED}]{{2}})).
    |(?P<word>(?:[^\W\d_{_JOINED}]|[\u0300-\u036f\u0900-\u0963\u0980-\u0dff])+)""",
    re.VERBOSE,
)
_COMMAS, _STOPS, _QUESTIONS = ",:\uff0c\uff1a\u3001\u060c", ".!\n\u3002\uff01", "?\uff1f\u061f"
_CLAUSE = re.compile(
    rf"(?s)(.*?)((?<!\b[A-Z][a-z])\.(?!\w)|(?!\.)[{_COMMAS}{_STOPS}{_QUESTIONS}]|\Z)"
)
_CUT = rf"(?:[{_COMMAS}]? ?\0)+"  # NUL marks what is cut
_GAP = re.compile(
    rf"(?:^|(?<=[{_STOPS}{_QUESTIONS}])){_CUT}[{_COMMAS}{_STOPS}{_QUESTIONS}]?|{_CUT}"
)

Kind = Literal["identifier", "number", "capitalised", "caseless", "lower"]
Slot = tuple[str, int]  # the word before an identifier, and the number of its digits


@dataclass(frozen=True)
class Term:
    """A word, a number or an e-mail address; in a script without spaces, two characters."""

    key: str  # the same for each spelling
    kind: Kind
    cut: range  # what goes with it; a clause makes no sense without its name or address
    follows: str  # the key of the term before it in its clause
    opens_clause: bool  # one that is more than a name
    in_question: bool
    in_greeting: bool


@lru_cache(maxsize=256)
def terms(text: str) -> tuple[Term, ...]:
    found: list[Term] = []
    for clause in _CLAUSE.finditer(text):
        matches, mark, follows = [*_TERM.finditer(text, *clause.span(1))], clause[2], ""
        greets = not found and len(matches) <= GREETING and mark in (*_COMMAS, "!", "\uff01")
        for match in matches:
            key, kind = _read(match)
            alone = greets or (match["number"] and kind == "identifier")
            cut = range(*(match.span(match.lastgroup or 0) if alone else clause.span(1)))
            opens = not follows and len(matches) > (1 if greets else 2)  # "Hi Ann", not "Ann Lee"
            found.append(Term(key, kind, cut, follows, opens, mark in (*_QUESTIONS,), greets))
            follows = key
    return tuple(found)


def _read(match: re.Match[str]) -> tuple[str, Kind]:
    text = match["pair"] or match[0]
    if match["number"]:
        digits = re.sub(r"\D", "", fold(text))
        return digits, "identifier" if len(digits) >= LONG_NUMBER else "number"
    if match["email"]:
        return fold(text), "identifier"
    if text.lower() == text.upper():
        return fold(text), "caseless"
    return fold(text), "lower" if text.islower() else "capitalised"


@dataclass(frozen=True)
class Example:
    given: tuple[Term, ...]  # its input, and what its tools returned
    said: tuple[Term, ...]  # its answer

    @classmethod
    def of(cls, memory: Memory) -> "Example":
        given = [memory.input, *(step.result or "" for step in memory.calls)]
        return cls(terms("\n".join(given)), terms("\n".join(_texts(memory.answer.value))))

    @cached_property
    def quoted(self) -> set[str]:
        return _keys(self.given) & _keys(self.said)

    @cached_property
    def identifiers(self) -> list[Term]:
        """Those of its answer."""
        return [term for term in self.said if term.kind == "identifier"]


class Redactor:
    """Finds and removes the details that the task at hand has no right to."""

    def __init__(self, memories: Sequence[Memory], known: str) -> None:
        """`known` is all that the task's own prompt says, examples apart."""
        self._examples = examples = [Example.of(memory) for memory in memories]
        self._known = _keys(terms(known))
        self._numbers = " ".join(filter(str.isdigit, self._known))
        self._having = Counter(key for one in examples for key in _keys(one.given + one.said))
        self._stating = Counter(key for one in examples for key in _keys(one.said) - one.quoted)
        self._lower = {term.key for one in examples for term in one.said if term.kind == "lower"}
        self._slots = _varying(
            term for one in examples for term in one.identifiers if term.key in one.quoted
        )
        personal = [(one, details) for one in examples if (details := self._details_of(one))]
        varying = _varying(term for one, _ in personal for term in one.identifiers)
        self._private: set[str] = set()
        self._greeted: set[str] = set()  # names that are private only in a greeting
        self._pairs: set[tuple[str, str]] = set()  # a short number, and a word next to it
        for one, details in personal:
            short = {term.key for term in details if term.kind == "number"}
            self._private |= (_keys(details) - short) | self._looked_up(one, varying)
            self._greeted |= self._greeted_in(one)
            pairs = ((term.follows, term.key) for term in one.given + one.said if term.follows)
            self._pairs |= {p for p in pairs if not short.isdisjoint(p) and COMMON.isdisjoint(p)}

    @classmethod
    def of(cls, prompter: Prompter, context: PromptContext, steps: Sequence[Step]) -> "Redactor":
        recall = context.recall
        prompt = prompter.prompt(recall.input, notes=context.notes)
        known = [prompt.system, *(text for turn in prompt.turns for text in turn), prompt.question]
        known += [recall.input, *(step.result or "" for step in steps)]
        known += _texts(taught.answer.value) if (taught := recall.lesson.memory) else ()
        return cls(recall.neighbours, "\n".join(known))

    @property
    def can_find(self) -> bool:
        """False if it would leave any text as it is."""
        return bool(self._private or self._greeted or self._pairs or self._slots)

    def finds(self, output: Output) -> bool:
        return self.output(output) != output

    def output(self, output: Output) -> Output:
        return output if isinstance(output, Calls) else Output.of(_mapped(output.value, self.text))

    def text(self, text: str) -> str:
        """The text without its private terms, and without the punctuation that they leave."""
        private = filter(self._is_private, terms(text))
        if not (gone := {place for term in private for place in term.cut}):
            return text
        marked = "".join("\0" if place in gone else c for place, c in enumerate(text))
        return _GAP.sub("", marked).strip()

    def context(self, context: PromptContext) -> PromptContext:
        """The same examples, redacted. One whose tools gave it private details loses its calls."""

        def redacted(memory: Memory) -> Memory:
            steps = () if self._private & _keys(Example.of(memory).given) else memory.steps
            answer = self.output(memory.answer)
            return replace(memory, input=self.text(memory.input), answer=answer, steps=steps)

        recall = replace(context.recall, neighbours=tuple(map(redacted, context.recall.neighbours)))
        shown = [one for one in map(redacted, context.shown) if one.input and str(one.answer)]
        return replace(context, recall=recall, shown=shown)

    def _is_private(self, term: Term) -> bool:
        return (
            term.key in self._private
            or (term.in_greeting and term.key in self._greeted)
            or (term.follows, term.key) in self._pairs
            or self._fills_a_slot(term)
        )

    def _details_of(self, example: Example) -> list[Term]:
        """The private terms that a personal example was given, or has in a slot.

        A lone name in a question is only its topic, as in "Do you ship to Canada?".
        """
        names = {term.key for term in example.given + example.said if self._is_name(term)}
        given = [
            term
            for term in example.given
            if self._is_foreign(term)
            and (
                term.kind == "identifier"
                or (term.key in names and term.kind != "caseless")
                or (term.key in example.quoted and (term.key in names or term.kind == "number"))
            )
        ]
        said = [term for term in example.said if self._is_foreign(term)]
        greeted = {term.key for term in said if term.in_greeting and term.key in names}
        in_slots = [*filter(self._fills_a_slot, said)]
        personal = in_slots or any(
            term.kind == "identifier"
            or (term.key in example.quoted and _singles_out(term, greeted, _keys(given)))
            for term in given
        )
        return given + in_slots if personal else []

    def _looked_up(self, example: Example, varying: Collection[Slot]) -> set[str]:
        """The identifiers of a personal answer that belong to its case, as a tracking code does."""
        if len(example.said) < PROSE:
            return set()
        quotes = any(t.key in example.quoted for t in example.identifiers)
        return self._unique(t for t in example.identifiers if quotes or _slot(t) in varying)

    def _greeted_in(self, example: Example) -> set[str]:
        """A first word that the input lacks is more often "Sorry" than a name."""
        names = (t for t in example.said if t.in_greeting and self._is_name(t))
        return self._unique(t for t in names if t.follows or t.kind != "capitalised")

    def _unique(self, some: Iterable[Term]) -> set[str]:
        return {t.key for t in some if self._is_foreign(t) and self._having[t.key] == 1}

    def _is_name(self, term: Term) -> bool:
        """A capital letter says nothing at the start of a sentence."""
        if term.key in COMMON or term.key in self._lower:
            return False
        return term.kind == "caseless" or (term.kind == "capitalised" and not term.opens_clause)

    def _is_foreign(self, term: Term) -> bool:
        """Whether neither the task has it, nor the examples as something that they share."""
        if term.key in self._known or self._stating[term.key] > 1:
            return False
        if term.kind == "identifier":
            return term.key not in self._numbers
        return self._having[term.key] < max(3, len(self._examples) / 2)

    def _fills_a_slot(self, term: Term) -> bool:
        """Whether it stands where examples quote their inputs, as the number after "order" does."""
        return term.kind == "identifier" and _slot(term) in self._slots and self._is_foreign(term)


async def may_redact(prompter: Prompter, context: PromptContext) -> bool:
    """Whether `without_private_details` could replace some answer, after whatever tool results."""
    if not context.recall.neighbours:
        return False
    return (await asyncio.to_thread(Redactor.of, prompter, context, ())).can_find


async def without_private_details(
    turn: ModelTurn, actor: Actor, context: PromptContext, steps: Sequence[Step] = ()
) -> ModelTurn:
    """The turn itself or, if its answer has private details, a new one from redacted examples.

    An adapter may know the details by heart. The base model then answers, which has not seen them.
    """
    prompter = actor.prompter
    if prompter.spec.output not in ("text", "json") or not context.recall.neighbours:
        return turn
    redactor = await asyncio.to_thread(Redactor.of, prompter, context, steps)
    for adapter in dict.fromkeys((actor.adapter, None)):
        if not (turn.output and redactor.finds(turn.output)):
            break
        writer, redacted = replace(actor, adapter=adapter), redactor.context(context)
        again = await next_turn(writer, redacted, steps, attempts=ATTEMPTS)
        turn = replace(again, usage=turn.usage + again.usage)
    return turn


def _singles_out(term: Term, greeted: Collection[str], details: Collection[str]) -> bool:
    """Whether a quoted term is greeted, or stated, or part of a full name or an address."""
    if term.kind == "caseless":
        return term.key in greeted and not term.in_question
    return term.follows in details or (
        term.kind != "number" and (term.key in greeted or not term.in_question)
    )


def _varying(identifiers: Iterable[Term]) -> set[Slot]:
    """The slots that hold more than one value."""
    filled = {(_slot(term), term.key) for term in identifiers if term.follows}
    return {slot for slot, count in Counter(slot for slot, _ in filled).items() if count > 1}


def _slot(term: Term) -> Slot:
    return term.follows, len(term.key) if term.key.isdigit() else 0


def _keys(some: Sequence[Term]) -> set[str]:
    return {term.key for term in some}


def _texts(value: JsonValue) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _texts(part)


def _mapped(value: JsonValue, change: Callable[[str], str]) -> JsonValue:
    if isinstance(value, dict):
        return {name: _mapped(part, change) for name, part in value.items()}
    if isinstance(value, list):
        return [_mapped(part, change) for part in value]
    return change(value) if isinstance(value, str) else value
