"""`OutputFormat`: free text, and the methods that every other format may override."""

import json
from collections.abc import Collection, Mapping, Sequence

from habitd.daemon.outputs.frames import Frame
from habitd.daemon.text import shorten
from habitd.store.errors import HabitError
from habitd.store.experience import Memory
from habitd.store.outputs import Output, Text
from habitd.store.records import ToolSpec

CALL = "CALL "  # what the model opens a call with
HOW_TO_CALL = f"To use a tool, write {CALL}and then its name and arguments."


class Invalid(HabitError):
    """An answer that does not fit the agent's format."""


class OutputFormat:
    # Logits that a whole vote is worth. Where the vote is on an entire answer it is kept low,
    # since a neighbour has the right shape but often another task's details.
    vote_over_base = 1.0
    vote_over_adapter = 1.0
    after_choice: tuple[str, ...] = ()  # how an answer goes on, if the choice is not all of it
    menu_tokens = 300  # a longer one stays out of the prompt; the vote and the grammar carry it
    has_classes = False  # whether its choices are few, and each comes up again and again
    learns_choices = False  # whether the grammar admits just the choices that feedback has named
    must_call = False  # whether each answer is a call to one of `tools`
    call_prefix = CALL  # what a written call opens with
    json_schema: Mapping[str, object] | None = None  # that each answer fits

    @property
    def tools(self) -> list[ToolSpec]:
        """The tools that an answer may call."""
        return []

    def __init__(self, reserved: str = "") -> None:
        self._reserved = reserved

    def brief(self) -> str:
        """The instructions that every prompt has for this format."""
        return ""

    def menu(self) -> str:
        """The list of choices, which the model is told if it is short."""
        return ""

    def abridged(self) -> Sequence["OutputFormat"]:
        """Formats that stand in for this one if its menu does not fit, the longest first."""
        return ()

    def descriptions(self) -> dict[str, str]:
        """Each declared choice, in words that an input may resemble."""
        return {}

    def options(self, known: Collection[str], rejected: Collection[Output] = ()) -> tuple[str, ...]:
        """Every answer that there is, if they can be listed."""
        return ()

    def grammar(self, known: Collection[str], rejected: Collection[Output] = ()) -> str:
        """Lark rules that define `answer`. They leave out rejected answers where they can."""
        unless = rf" & ~/{self._reserved}(.|\n)*/" if self._reserved else ""
        return "answer: TEXT\n" + rf"TEXT: /\S(.|\n)*/{unless}"

    def check(self, answer: Output) -> Output:
        """The answer as it is stored. Raises Invalid."""
        if not isinstance(answer, Text) or not answer.text.strip():
            raise Invalid(f"it must be a non-empty string, not {shorten(answer.value)}")
        return Text(answer.text.strip())

    def as_meant(self, expected: Output) -> Output:
        """What the owner means by an answer that is not yet checked."""
        return expected

    def renamed(self, answer: Output, known: Collection[str] = ()) -> Output:
        """The answer with its tools under this format's prefixes. See `matching_tool`."""
        return answer

    def write(self, answer: Output) -> str:
        """The answer as the model writes it."""
        return str(answer)

    def read(self, text: str) -> Output:
        return Text(text)

    def repair(self, input: str, answer: Output, neighbours: Sequence[Memory]) -> Output:
        """Corrects the mistakes in the model's answer that similar tasks reveal."""
        return answer

    def choice(self, answer: Output) -> str:
        """The opening of the written answer that neighbours vote on."""
        return self.write(answer)

    def fields(self) -> Mapping[str, Collection[str] | None] | None:
        """If an encoder can give the answers, the fields of each declared choice; None for any."""
        return None

    def to_frame(self, answer: Output) -> Frame | None:
        """None if an encoder cannot learn this answer."""
        return None

    def from_frame(self, frame: Frame) -> Output:
        return Text(frame.choice)

    def reusable(self, answer: Output) -> bool:
        """Whether the answer has no details of its own input, and so may serve a similar one."""
        return False

    def details(self, answer: Output) -> list[tuple[str, str]]:
        """The (name, text) pairs in the answer that could be a template's parameters."""
        return []

    def with_details(self, answer: Output, new: Mapping[str, str]) -> Output:
        """The answer with its details replaced. `new` maps old texts to new ones."""
        return answer

    def outline(self, answer: Output) -> Output:
        """The answer with "..." in place of each detail."""
        return self.with_details(answer, {text: "..." for _, text in self.details(answer)})


def literal(text: str) -> str:
    """A Lark string that matches exactly this text."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")
