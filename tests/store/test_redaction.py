from typing import Annotated

from pydantic import JsonValue

from habitd.store.marks import Derived, Mark, Name, UserText
from habitd.store.outputs import Output
from habitd.store.records import Call, Record, Step
from habitd.store.redaction import redacted
from tests.support.planted import CARD


def test_a_new_record_is_covered_by_its_marks_alone():
    class Slot(Record):
        name: Name
        value: Derived | None

    class Filled(Record):
        id: Name
        texts: tuple[UserText, ...]
        turns: Annotated[tuple[tuple[str, str], ...], Mark.UNTRACED]
        schema_: Annotated[dict[str, JsonValue], Mark.CONFIG]
        slots: dict[Name, Slot | Step]
        answer: Annotated[Output, Mark.TRACED] | None

    def filled(text):
        step = Step(call=Call(tool="pay", arguments={"with": [text]}), result=text)
        return Filled(
            id=CARD,
            texts=(text,),
            turns=(("hi", text),),
            schema_={"const": CARD},
            slots={CARD: Slot(name=CARD, value=text), "step": step},
            answer={"card": text},
        )

    assert redacted(filled(CARD)) == filled("[redacted card number]")


def test_json_keeps_its_structure_and_a_fields_name_tells_of_its_value():
    card, other = "[redacted card number]", "5555555555554444"
    value = {
        "login": {"Password": "open sesame", "forgot_password": True, "token": "EUR"},
        "numbers": [int(other), int(other) + 1, 1.5, None],
        "limits": {CARD: 1, other: 2},
    }
    assert redacted(value) == {
        "login": {"Password": "[redacted password]", "forgot_password": True, "token": "EUR"},
        "numbers": [card, int(other) + 1, 1.5, None],
        "limits": {card: 1, f"{card} 1": 2},
    }
