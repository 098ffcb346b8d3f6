from typing import Annotated, get_args, get_origin

import pytest
from pydantic import JsonValue

from habitd.store import events
from habitd.store.events import Event, TaskEvent
from habitd.store.marks import Mark, Name, UserText, Without, traced
from habitd.store.outputs import Text
from habitd.store.records import Call, Record, Step

STEP = Step(call=Call(tool="find", arguments={"who": "Zoë"}), result="Elm Row", via="m1")


def unmarked(hint, path):
    """The paths of all fields below a type that can hold text and have no mark."""
    origin, args = get_origin(hint), get_args(hint)
    if origin is Annotated:
        assert all(m.field in args[0].model_fields for m in args[1:] if isinstance(m, Without))
        return [] if any(isinstance(m, Mark) for m in args[1:]) else unmarked(args[0], path)
    if isinstance(hint, type) and issubclass(hint, Record):
        fields = hint.model_fields.items()
        return [p for name, f in fields for p in unmarked(f.rebuild_annotation(), f"{path}.{name}")]
    if args:  # of a Literal, these are its values
        return [p for arg in args if not isinstance(arg, str) for p in unmarked(arg, path)]
    return [] if hint in (int, float, bool, type(None), ...) else [path]


@pytest.mark.parametrize("kind", get_args(Event))
def test_every_field_that_can_hold_text_is_marked(kind):
    assert unmarked(kind, kind.__name__) == []


def test_a_new_field_without_a_mark_is_found():
    class Slot(Record):
        name: Name
        value: str | None

    class Filled(Record):
        text: UserText
        slots: tuple[Slot, ...]
        request: dict[Name, JsonValue]

    assert unmarked(Filled, "Filled") == ["Filled.slots.value", "Filled.request"]


def test_every_event_with_an_id_belongs_to_a_task():
    assert {kind for kind in get_args(Event) if "id" in kind.model_fields} == {*get_args(TaskEvent)}


def test_the_traced_fields_of_each_event():
    def blank(kind):
        outputs = {name: Text("") for name in ("expected", "output") if name in kind.model_fields}
        return kind.model_construct(**dict.fromkeys(kind.model_fields) | outputs)

    found = {
        kind.__name__: {*fields} for kind in get_args(Event) if (fields := traced(blank(kind)))
    }
    assert found == {
        "Asked": {"input", "subject", "framing"},
        "Imported": {"input", "subject", "expected"},
        "Invented": {"input", "expected", "steps"},
        "Stepped": {"step"},
        "Continued": {"step", "output"},
        "Answered": {"output", "partial", "error"},
        "Audited": {"output"},
        "Graded": {"expected", "comment"},
        "Observed": {"text", "subject"},
        "Noted": {"text", "input"},
        "Practised": {"error"},
        "EvolutionRan": {"error"},
        "CycleRan": {"error"},
    }


def test_nested_records_give_only_their_traced_fields():
    framing = events.ChatContext(
        system="Be brief", earlier=(("a", "b"),), steps=(STEP,), rejected=(1,)
    )
    assert traced(framing) == {"system": "Be brief", "steps": [{"result": "Elm Row"}]}
    assert traced(events.Continued(agent="a", id="1", step=STEP, output={"to": ["Zoë"]})) == {
        "step": {"call": {"arguments": {"who": "Zoë"}}, "result": "Elm Row"},
        "output": {"to": ["Zoë"]},
    }
