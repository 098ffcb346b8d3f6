"""The one renderer: chat turns to token ids, for serving and training alike."""

import json
import re
from collections.abc import Sequence
from typing import NoReturn, Protocol

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from habitd.daemon.models.base import Prompt, Tokens, Turn
from habitd.store.errors import HabitError

_SLOT = "habitd0slot"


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
    """Renders the model's template once, around placeholders, and keeps the markup between them.

    Content is tokenized apart from that markup, so no text can forge a turn.
    """

    long_menus = False

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self.markup = _markup(tokenizer)
        pieces = [tokenizer.markup(piece) for piece in self.markup]
        self._open, self._after_system, self._after_user, self._after_answer, self._cue = pieces
        enders = (token for token in self._after_answer if tokenizer.ends_turn(token))
        self.stop = next(enders, tokenizer.markup(tokenizer.eos)[-1])
        self.lead = tokenizer.decode(tokenizer.text("a")).removesuffix("a")
        """The space that a SentencePiece vocabulary puts before every text."""

    def encode(self, prompt: Prompt) -> Tokens:
        turns = tuple(token for turn in prompt.turns for token in self.turn(turn))
        question = self.tokenizer.text(prompt.question)
        return self.opening(prompt.system) + turns + question + self._cue

    def opening(self, system: str) -> Tokens:
        return self._open + self.tokenizer.text(system) + self._after_system

    def turn(self, turn: Turn) -> Tokens:
        question, answer = map(self.tokenizer.text, turn)
        return question + self._after_user + answer + self._after_answer

    def completion(self, answer: str) -> Tokens:
        return (*self.tokenizer.text(answer), self.stop)

    def read(self, completion: Tokens) -> str:
        """The text of a completion, which may lack its stop token."""
        tokens = completion[:-1] if completion[-1:] == (self.stop,) else completion
        return self.tokenizer.decode(tokens).removeprefix(self.lead)

    def count(self, text: str) -> int:
        return len(self.tokenizer.text(text))

    def count_turn(self, turn: Turn) -> int:
        return len(self.turn(turn))

    def count_prompt(self, prompt: Prompt) -> int:
        return len(self.encode(prompt))


def _markup(tokenizer: Tokenizer) -> list[str]:
    """The five pieces around a system message, one finished turn and a new question."""
    system, *rest = [
        {"role": role, "content": _SLOT} for role in ("system", "user", "assistant", "user")
    ]
    folded = {"role": "user", "content": f"{_SLOT}\n\n{_SLOT}"}  # for templates with no system role
    cause = "it drops or repeats messages"
    for messages in ([system, *rest], [folded, *rest[1:]]):
        try:
            pieces = _render(tokenizer, messages).split(_SLOT)
        except TemplateError as error:
            cause = str(error)
        else:
            if len(pieces) == 5:
                return pieces
    raise HabitError(f"cannot use the model's chat template: {cause}")


def _render(tokenizer: Tokenizer, messages: list[dict[str, str]]) -> str:
    def refuse(message: str) -> NoReturn:
        raise TemplateError(message)

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = json.dumps
    # The tag only marks the assistant's text for other trainers.
    source = re.sub(r"{%-?\s*(end)?generation\s*-?%}", "", tokenizer.template)
    # strftime_now is left undefined, as a date would differ between training and serving.
    return environment.from_string(source).render(
        messages=messages,
        add_generation_prompt=True,
        enable_thinking=False,
        bos_token=tokenizer.bos,
        eos_token=tokenizer.eos,
        raise_exception=refuse,
    )
