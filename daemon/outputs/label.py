"""One label, from a declared list or from those that feedback has named."""

from collections.abc import Collection, Mapping

from habitd.daemon.outputs.base import Invalid, OutputFormat, literal
from habitd.daemon.outputs.frames import Frame
from habitd.daemon.text import unknown, unslug
from habitd.store.outputs import Output, Text


class LabelFormat(OutputFormat):
    vote_over_base = 60.0
    vote_over_adapter = 10.0
    has_classes = True

    def __init__(self, labels: tuple[str, ...] | None) -> None:
        self._labels = tuple(label.strip() for label in labels or ())
        self.learns_choices = not labels

    def menu(self) -> str:
        return f"Answer with one of: {', '.join(self._labels)}" if self._labels else ""

    def descriptions(self) -> dict[str, str]:
        return {label: unslug(label) for label in self._labels}

    def options(self, known: Collection[str], rejected: Collection[Output] = ()) -> tuple[str, ...]:
        if not (labels := self._labels or sorted(known)):
            raise Invalid(
                "no labels are known yet: declare `labels`, or give feedback that names one"
            )
        if not (labels := [label for label in labels if Text(label) not in rejected]):
            raise Invalid("feedback has rejected every label for this input")
        return tuple(labels)

    def grammar(self, known: Collection[str], rejected: Collection[Output] = ()) -> str:
        return f"answer: LABEL\nLABEL: {' | '.join(map(literal, self.options(known, rejected)))}"

    def fields(self) -> Mapping[str, Collection[str] | None]:
        return dict.fromkeys(self._labels, ())

    def to_frame(self, answer: Output) -> Frame:
        return Frame(str(answer), {})

    def reusable(self, answer: Output) -> bool:
        return True

    def check(self, answer: Output) -> Output:
        label = str(super().check(answer))
        if self._labels and label not in self._labels:
            raise Invalid(unknown("label", label, self._labels))
        return Text(label)
