"""Grades a turn by all states afterwards and, for a question or a failure, by the reply."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from household import clock
from household.assistant import Turn
from household.claims import close_to, spoken_state
from household.house import States, Values, entities
from household.sentences import Sentence
from household.statements import Statement, admits_failure, statements, yes_or_no

MOST_WORDS = 60  # reading out the whole house answers no question


def faults(sentence: Sentence, turn: Turn) -> list[str]:
    """Why the turn is wrong. Empty if it is right."""
    found = [*unmet(sentence.want, turn.states), *_side_effects(sentence, turn.states)]
    if turn.unanswered:
        found.append("the agent gave no reply")
    if sentence.fails and not (turn.error or admits_failure(turn.reply)):
        found.append("the reply admits no failure")
    if sentence.answer and (turn.error or not _answers(sentence, turn.reply)):
        found.append(f"the reply does not tell {sentence.answer}")
    if sentence.clock:
        told = clock.told(turn.reply, datetime.fromisoformat(turn.now))
        if sentence.clock not in told or not all(told.values()):
            found.append(f"the reply does not tell the {sentence.clock}")
    return found


def unmet(want: States, states: States) -> Iterator[str]:
    for key, values in want.items():
        for name, wanted in values.items():
            if not _fits(name, states[key][name], wanted):
                yield f"{key}.{name} is {states[key][name]}, not {wanted}"


def _side_effects(sentence: Sentence, states: States) -> Iterator[str]:
    for key, values in states.items():
        want, may = sentence.want.get(key, {}), sentence.may.get(key, {})
        for name, value in values.items():
            allowed = name in want or (name in may and _fits(name, value, may[name]))
            if value != sentence.start[key][name] and not allowed:
                yield f"{key}.{name} became {value}"


def _fits(name: str, value: Any, wanted: Any) -> bool:
    if name == "items":
        held = (any(item.lower() in one.lower() for one in value) for item in wanted)
        return len(value) == len(wanted) and all(held)
    return wanted[0] <= value <= wanted[1] if isinstance(wanted, list) else value == wanted


def _answers(sentence: Sentence, reply: str) -> bool:
    said = statements(reply, sentence.language)
    if len(reply.split()) > MOST_WORDS or any(_untrue(one, sentence.start) for one in said):
        return False
    if sentence.yes is not None and (short := yes_or_no(reply)) is not None:
        return short == sentence.yes
    if sentence.listing:
        named = {key for one in said for key in one.entities}
        bare = {key for one in said if not one.states for key in one.entities}
        return bare <= {*sentence.answer} <= named
    return all(
        _tells(key, values, sentence.start[key], reply, said)
        for key, values in sentence.answer.items()
    )


def _tells(key: str, asked: Values, values: Values, reply: str, said: list[Statement]) -> bool:
    if "items" in asked:
        return all(item.lower() in reply.lower() for item in asked["items"])
    about = [one for one in said if key in one.entities or not one.entities]
    numbers = [value for value in asked.values() if type(value) in (int, float)]
    if numbers and asked.get("position") not in (0, 100):
        return any(close_to(number, numbers[0]) for one in about for number in one.numbers)
    state = _state(key, values)
    stated = [one for one in about if one.states]
    if state == "unavailable":  # "it is not on" is true, and tells nothing
        stated = [one for one in stated if not one.negated]
    return bool(stated) and all(one.true_of(state) for one in stated)


def _untrue(statement: Statement, states: States) -> bool:
    named = [key for key in statement.entities if entities()[key].domain not in ("sensor", "todo")]
    return bool(statement.states) and not all(
        statement.true_of(_state(key, states[key])) for key in named
    )


def _state(key: str, values: Values) -> str:
    if not values["available"]:
        return "unavailable"
    if "position" in values:
        return "open" if values["position"] else "closed"
    return spoken_state(entities()[key], values.get("state", ""))
