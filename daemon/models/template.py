"""The one renderer: chat turns to token ids, for serving and training alike."""

import json
import re
from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from itertools import chain, cycle, takewhile
from typing import NoReturn, Protocol

from jinja2 import Template, TemplateError, UndefinedError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from habitd.daemon.models.base import Prompt, Tokens, Turn
from habitd.store.errors import HabitError

Layout = list[str | int]
"""A rendered prompt: markup, and the number of each message in it. The system's is 0."""

TODAY = datetime(2024, 7, 26)  # as in Llama's templates; a real date would differ from training's
_SLOT = re.compile(r"habitd(\d+)slot")
_SAMPLE = 'A "b" <c> & \\d\n{é}'  # text that a template could escape or recase
_ASKS_TO_REASON = re.compile(r"[\w\s]*(reason|think)[\w\s]*[:.]\s*")  # in plain words
_OPEN_THOUGHT = re.compile(
    r"(?:<(?P<tag>[\w:]*(?:think|thought|reasoning)[\w:]*)>|\[(?P<square>THINK)\]"
    r"|<\|START_(?P<bar>THINKING)\|>)(?P<space>\s*)\Z"
)


class Tokenizer(Protocol):
    template: str
    bos: str
    eos: str

    def markup(self, text: str) -> Tokens:
        """Tokens of the template's own text, in which control tokens count."""

    def text(self, text: str) -> Tokens:
        """Tokens of anyone else's text, never control tokens."""

    def decode(self, tokens: Sequence[int]) -> str: ...

    def ends_turn(self, token: int) -> bool: ...


class ChatTemplate:
    """Renders the model's template around placeholders, once for each number of turns.

    Content is tokenized apart from the markup between them, so no text can forge a turn.
    """

    long_menus = False

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer, self._layouts = tokenizer, _Layouts(tokenizer)
        self._parts = lru_cache(maxsize=64)(self._tokenize)
        one, two = self._parts(1), self._parts(2)
        after_answer = one[one.index(2) + 1]
        assert isinstance(after_answer, tuple)
        enders = (token for token in after_answer if tokenizer.ends_turn(token))
        self.stop = next(enders, tokenizer.markup(tokenizer.eos)[-1])
        self._turn_markup = len(self._fill(two, [""] * 6)) - len(self._fill(one, [""] * 4))
        self.lead = tokenizer.decode(tokenizer.text("a")).removesuffix("a")
        """The space that a SentencePiece vocabulary puts before every text."""

    @property
    def markup(self) -> list[str]:
        """The five pieces around a system message, one finished turn and a new question."""
        layout = self._layouts.of(1)
        if layout[1::2] != [0, 1, 2, 3]:
            raise HabitError("the model's chat template does not open with the system message")
        return [str(piece) for piece in layout[::2]]

    def encode(self, prompt: Prompt) -> Tokens:
        texts = [prompt.system, *(text for turn in prompt.turns for text in turn), prompt.question]
        return self._fill(self._parts(len(prompt.turns)), texts)

    def opening(self, system: str) -> Tokens:
        """The tokens that open every prompt with this system message."""
        starts = [self._parts(turns) for turns in range(3)]
        openings = [self._fill(parts[: parts.index(1)], [system]) for parts in starts]
        shared = takewhile(lambda tokens: len(set(tokens)) == 1, zip(*openings, strict=False))
        return tuple(tokens[0] for tokens in shared)

    def completion(self, answer: str) -> Tokens:
        return (*self.tokenizer.text(answer), self.stop)

    def read(self, completion: Tokens) -> str:
        """The text of a completion, which may lack its stop token."""
        tokens = completion[:-1] if completion[-1:] == (self.stop,) else completion
        return self.tokenizer.decode(tokens).removeprefix(self.lead)

    def count(self, text: str) -> int:
        return len(self.tokenizer.text(text))

    def count_turn(self, turn: Turn) -> int:
        return self._turn_markup + sum(map(self.count, turn))

    def count_prompt(self, prompt: Prompt) -> int:
        return len(self.encode(prompt))

    def _tokenize(self, turns: int) -> list[Tokens | int]:
        layout = self._layouts.of(turns)
        return [part if isinstance(part, int) else self.tokenizer.markup(part) for part in layout]

    def _fill(self, parts: Sequence[Tokens | int], texts: Sequence[str]) -> Tokens:
        pieces = (self.tokenizer.text(texts[p]) if isinstance(p, int) else p for p in parts)
        return tuple(chain.from_iterable(pieces))


class _Layouts:
    """Where a template puts each message. Raises HabitError for one that cannot be used."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer, self._folded = tokenizer, False
        try:
            self._check()
        except HabitError:  # it may have no system role
            self._folded = True
            self._check()

    def of(self, turns: int) -> Layout:
        """Ends where the answer starts, which may be past the template's own cue."""
        *layout, cue = self._split(turns)
        longer = self._split(turns + 1)
        before_answer = str(longer[longer.index(2 * turns + 2) - 1])
        return [*layout, _up_to_answer(str(cue), before_answer)]

    def _check(self) -> None:
        for turns in range(3):
            texts = [f"{_SAMPLE}{n}" for n in range(2 * turns + 2)]
            parts = (texts[p] if isinstance(p, int) else p for p in self._split(turns))
            if "".join(parts) != self._render(texts):
                raise _unusable("it rewrites the text of messages")

    def _split(self, turns: int) -> Layout:
        count = 2 * turns + 2
        pieces = _SLOT.split(self._render([f"habitd{n}slot" for n in range(count)]))
        if sorted(map(int, pieces[1::2])) != [*range(count)]:
            raise _unusable("it drops or repeats messages")
        return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)]

    def _render(self, texts: Sequence[str]) -> str:
        system, first, *rest = texts
        messages = [("system", system), ("user", first)]
        if self._folded:
            messages = [("user", f"{system}\n\n{first}")]
        messages += zip(cycle(("assistant", "user")), rest)
        names = {
            "messages": [{"role": role, "content": text} for role, text in messages],
            "add_generation_prompt": True,
            "enable_thinking": False,
            "bos_token": self._tokenizer.bos,
            "eos_token": self._tokenizer.eos,
            "raise_exception": _raise,
        }
        try:
            return _dated(_compile(self._tokenizer.template), names)
        except Exception as error:  # a template is a program, and can fail as any can
            raise _unusable(str(error)) from None


def _dated(template: Template, names: dict[str, object]) -> str:
    """A template that has a date of its own keeps it. One that needs a clock gets TODAY."""
    try:
        return template.render(names)
    except UndefinedError:
        return template.render(names, strftime_now=TODAY.strftime)


def _up_to_answer(cue: str, before_answer: str) -> str:
    """Closes the reasoning that a cue opens, or adds what a finished turn has before its answer."""
    if opened := _OPEN_THOUGHT.search(cue):
        tag, square, bar, space = opened.groups()
        close = f"</{tag}>" if tag else f"[/{square}]" if square else f"<|END_{bar}|>"
        return f"{cue}{space}{close}{space * 2}"
    if cue.startswith(before_answer) and _ASKS_TO_REASON.fullmatch(cue[len(before_answer) :]):
        return before_answer
    goes_on = before_answer.startswith(cue) and before_answer.removeprefix(cue).strip()
    return before_answer if goes_on else cue


@lru_cache(maxsize=4)
def _compile(source: str) -> Template:
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = json.dumps
    # The tag only marks the assistant's text for other trainers.
    return environment.from_string(re.sub(r"{%-?\s*(end)?generation\s*-?%}", "", source))


def _raise(message: str) -> NoReturn:
    raise TemplateError(message)


def _unusable(cause: str) -> HabitError:
    return HabitError(f"cannot use the model's chat template: {cause}")
