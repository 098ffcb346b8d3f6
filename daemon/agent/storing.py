"""An agent's texts and answers as the log will hold them, for code that must know beforehand."""

from dataclasses import dataclass
from typing import TypeVar

from habitd.daemon.outputs.base import Invalid, OutputFormat
from habitd.store.errors import HabitError
from habitd.store.outputs import Calls, Output
from habitd.store.redaction import redacted
from habitd.store.secrets import placeholder_in

T = TypeVar("T")


@dataclass(frozen=True)
class AsStored:
    """Without `redact`, it changes and refuses nothing."""

    redact: bool

    def __call__(self, value: T) -> T:
        return redacted(value) if self.redact else value

    def answer(self, output: Output, format: OutputFormat) -> Output:
        """Raises Invalid if the format admits the answer only with its secrets."""
        stored = self(output)
        if stored != output and (fault := _fault(stored, format)) and not _fault(output, format):
            raise Invalid(f"its secrets are not stored (`redact`), and without them {fault}")
        return stored

    def check_call(self, output: Output | None) -> None:
        """Refuses a call with a placeholder, which its receiver would take for the real value."""
        if self.redact and isinstance(output, Calls) and (found := placeholder_in(str(output))):
            raise HabitError(f"the call was withheld, as it has {found} for a value (`redact`)")

    def check_subject(self, subject: str | None) -> None:
        if subject and (stored := self(subject)) != subject:
            raise HabitError(
                f"`subject` would be stored as {placeholder_in(stored)} (`redact`), and no erasure "
                "could find it: name the subject in another way"
            )


def _fault(output: Output, format: OutputFormat) -> Invalid | None:
    try:
        format.check(output)
    except Invalid as error:
        return error
    return None
