"""Whether a text accounts for a query's condition."""

import re

from sqlglot import exp

from habitd.daemon.outputs.definitions.wording import Wording
from habitd.daemon.outputs.sql_trees import Node, literals, written

_DATED = re.compile(r"(?i)'\d{4}(-\d\d|%|')|\b(date|datetime|strftime|julianday)\(|current_date")


def is_dated(condition: Node) -> bool:
    return bool(_DATED.search(written(condition)))


def is_flag(condition: Node) -> bool:
    """Whether it has no value but 0, 1 or NULL, so that only its column says what it means."""
    return all(one.name in ("0", "1") for one in literals(condition))


def states_value(text: Wording, condition: Node) -> bool:
    return any(text.states(one.name) for one in literals(condition))


def names_column(text: Wording, node: Node) -> bool:
    return any(text.names(column.name) for column in node.find_all(exp.Column))


def asks_for(question: Wording, condition: Node) -> bool:
    """Whether the question has the condition's value, a time for its date, or its flag's name."""
    if is_dated(condition):
        return question.is_about_time
    if is_flag(condition) and names_column(question, condition):
        return True
    return states_value(question, condition)


def column_names(node: Node) -> set[str]:
    return {column.name.lower() for column in node.find_all(exp.Column)}
