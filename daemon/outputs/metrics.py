"""Metrics: how right an output is, from 0 to 1, given the expected one."""

from dataclasses import dataclass
from typing import Protocol

from habitd.daemon.config.agent import AgentSpec
from habitd.daemon.outputs.base import Invalid
from habitd.daemon.outputs.sql import Database, Row, tokens
from habitd.store.outputs import Output, Text

MOST_ROWS = 100_000


class Metric(Protocol):
    def __call__(self, output: Output, expected: Output) -> float:
        """Blocking, and without side effects."""


def exact_match(output: Output, expected: Output) -> float:
    return float(output == expected)


@dataclass(frozen=True)
class SqlMatch:
    """1 if two queries have the same tokens, or return the same set of rows on the database."""

    database: Database | None

    def __call__(self, output: Output, expected: Output) -> float:
        if not (isinstance(output, Text) and isinstance(expected, Text)):
            return 0.0
        if _sql_tokens(output.value) == _sql_tokens(expected.value):
            return 1.0
        try:
            database = self.database
            return float(bool(database and _rows(database, output) == _rows(database, expected)))
        except Invalid:
            return 0.0


def metric_for(spec: AgentSpec) -> Metric:
    if spec.output == "sql":
        return SqlMatch(Database(spec.database) if spec.database else None)
    return exact_match


def _rows(database: Database, query: Text) -> set[Row]:
    _, rows = database.run(query.value, MOST_ROWS + 1)
    if len(rows) > MOST_ROWS:
        raise Invalid(f"it returns more than {MOST_ROWS} rows")
    return set(rows)


def _sql_tokens(query: str) -> list[str]:
    return [token for token in tokens(query) if token != ";"]
