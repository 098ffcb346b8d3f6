"""The one renderer: chat turns to token ids, for serving and training alike."""

import json
import re
from collections.abc import Sequence
from typing import NoReturn, TypeAlias

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from habitd.daemon.models.base import Tokenizer, Tokens
from habitd.store.errors import HabitError

Turn: TypeAlias = tuple[str, str]
"""What the user said, and what the assistant answered."""

_SLOT = "habitd0slot"


class ChatTemplate:
    """Renders the model's template once, around placeholders, and keeps the markup between them.

    Content is tokenized apart from that markup, so no text can forge a turn.
    """

    def __init__(self, tokenizer: Tokenizer, *, long_menus: bool = False) -> None:
        self.tokenizer = tokenizer
        self.long_menus = long_menus
        """For a model that has neither a grammar nor an adapter to tell it the choices."""
        self.markup = _markup(tokenizer)
        pieces = [tokenizer.markup(piece) for piece in self.markup]
        self._open, self._after_system, self._after_user, self._after_answer, self._cue = pieces
        enders = (token for token in self._after_answer if tokenizer.ends_turn(token))
        self.stop = next(enders, tokenizer.markup(tokenizer.eos)[-1])
        self.lead = tokenizer.decode(tokenizer.text("a")).removesuffix("a")
        """The space that a SentencePiece vocabulary puts before every text."""

    def prompt(self, system: str, turns: Sequence[Turn], question: str) -> Tokens:
        history = tuple(token for turn in turns for token in self.turn(turn))
        return self.opening(system) + history + self.tokenizer.text(question) + self._cue

    def opening(self, system: str) -> Tokens:
        return self._open + self.tokenizer.text(system) + self._after_system

    def turn(self, turn: Turn) -> Tokens:
        question, answer = map(self.tokenizer.text, turn)
        return question + self._after_user + answer + self._after_answer

    def completion(self, answer: str) -> Tokens:
        return (*self.tokenizer.text(answer), self.stop)

    def read(self, completion: Tokens) -> str:
        return self.tokenizer.decode(completion[:-1]).removeprefix(self.lead)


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
