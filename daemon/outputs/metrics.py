"""Metrics: how right an output is, from 0 to 1, given the expected one."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Protocol, TypeVar

from pydantic import JsonValue

from habitd.daemon.config.agent import METRICS, AgentSpec
from habitd.daemon.outputs.base import Invalid
from habitd.daemon.outputs.sql import Database, Row, orders, tokens, with_ties_broken
from habitd.store.outputs import Calls, Json, Output, Text
from habitd.store.records import Call

MOST_ROWS = 100_000
MOST_ALIGNED = 250_000  # one value's fields times the other's; past it, lists compare by position
CHRF_ORDER, CHRF_BETA = 6, 2

T = TypeVar("T")


class Metric(Protocol):
    def __call__(self, output: Output, expected: Output) -> float:
        """Blocking, and without side effects."""


def metric_for(spec: AgentSpec) -> Metric:
    """The agent's metric. For "judge", which only the daemon can ask, the output's default."""
    metric: Metric
    match METRICS[spec.output][0] if spec.graded_by == "judge" else spec.graded_by:
        case "field_f1":
            metric = field_f1
        case "chrf":
            metric = text_match
        case "sql":
            return SqlMatch(Database(spec.database) if spec.database else None)
        case _:
            metric = exact_match
    return InAnyOrder(metric) if spec.output in ("text", "tool_call") else metric


@dataclass(frozen=True)
class InAnyOrder:
    """A metric for which the order of an answer's calls does not count."""

    metric: Metric

    def __call__(self, output: Output, expected: Output) -> float:
        return self.metric(in_order_of(output, expected), expected)


def in_order_of(output: Output, expected: Output) -> Output:
    """The output with each call in the place of the expected one that it is most like."""
    if not (isinstance(output, Calls) and isinstance(expected, Calls) and output.calls[1:]):
        return output
    likeness = {
        (ours, theirs): field_f1(Calls((one,)), Calls((other,)))
        for ours, one in enumerate(output.calls)
        for theirs, other in enumerate(expected.calls)
    }
    places: dict[int, int] = {}
    for ours, theirs in sorted(likeness, key=lambda pair: -likeness[pair]):
        if ours not in places and theirs not in places.values():
            places[ours] = theirs
    order = sorted(range(len(output.calls)), key=lambda n: places.get(n, len(expected.calls)))
    return Calls(tuple(output.calls[place] for place in order))


def exact_match(output: Output, expected: Output) -> float:
    return float(output == expected)


def field_f1(output: Output, expected: Output) -> float:
    """F1 over the leaves of two JSON values, each with its path. Only equal values score 1.

    A call's tool is one of its fields, and calls to different tools share none.
    """
    ours, theirs = _fields(output.value), _fields(expected.value)
    shared = partial(_shared_fields, align=ours * theirs <= MOST_ALIGNED)
    if not (isinstance(output, Calls) and isinstance(expected, Calls)):
        return 2 * shared(output.value, expected.value) / (ours + theirs)

    def of_calls(one: Call, other: Call) -> int:
        return 1 + shared(one.arguments, other.arguments) if one.tool == other.tool else 0

    return 2 * _best_alignment(output.calls, expected.calls, of_calls) / (ours + theirs)


def _fields(value: JsonValue) -> int:
    """The number of leaves. An empty list or object is one."""
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return sum(map(_fields, parts)) or 1


def _shared_fields(ours: JsonValue, theirs: JsonValue, *, align: bool) -> int:
    def shared(one: JsonValue, other: JsonValue) -> int:
        return _shared_fields(one, other, align=align)

    if ours and isinstance(ours, dict) and isinstance(theirs, dict):
        return sum(shared(ours[key], theirs[key]) for key in ours.keys() & theirs.keys())
    if ours and isinstance(ours, list) and isinstance(theirs, list):
        return _best_alignment(ours, theirs, shared) if align else sum(map(shared, ours, theirs))
    return int(Json(ours) == Json(theirs))


def _best_alignment(ours: Sequence[T], theirs: Sequence[T], shared: Callable[[T, T], int]) -> int:
    """The most that items share when paired in order, so a missing item costs only itself."""
    best = [0] * (len(theirs) + 1)
    for one in ours:
        above, best = best, [0]
        for at, other in enumerate(theirs):
            best.append(max(above[at] + shared(one, other), above[at + 1], best[at]))
    return best[-1]


def text_match(output: Output, expected: Output) -> float:
    """chrF of two texts. A text agent may also answer with a call, which is scored by field F1."""
    if isinstance(output, Text) and isinstance(expected, Text):
        return chrf(output.text, expected.text)
    return field_f1(output, expected)


def chrf(hypothesis: str, reference: str) -> float:
    """The F-score of character n-grams, less whitespace: sacreBLEU's sentence chrF, over 100."""
    ours, theirs = "".join(hypothesis.split()), "".join(reference.split())
    precisions, recalls = [], []
    for n in range(1, min(CHRF_ORDER, len(ours), len(theirs)) + 1):
        given, wanted = _ngrams(ours, n), _ngrams(theirs, n)
        shared = (given & wanted).total()
        precisions.append(shared / given.total())
        recalls.append(shared / wanted.total())
    if not any(precisions):
        return 0.0
    precision, recall = fmean(precisions), fmean(recalls)
    return (1 + CHRF_BETA**2) * precision * recall / (CHRF_BETA**2 * precision + recall)


def _ngrams(text: str, n: int) -> Counter[str]:
    return Counter(text[start : start + n] for start in range(len(text) - n + 1))


@dataclass(frozen=True)
class SqlMatch:
    """1 if two queries have the same tokens, or return the same set of rows on the database.

    If the expected query orders its result, the rows must first appear in that order. Those that
    its ORDER BY leaves tied may come in any.
    """

    database: Database | None

    def __call__(self, output: Output, expected: Output) -> float:
        if not (isinstance(output, Text) and isinstance(expected, Text)):
            return 0.0
        if _sql_tokens(output.text) == _sql_tokens(expected.text):
            return 1.0
        try:
            return float(bool(self.database and _agree(self.database, output.text, expected.text)))
        except Invalid:
            return 0.0


def _agree(database: Database, query: str, expected: str) -> bool:
    ours, theirs = _rows(database, query), _rows(database, expected)
    if set(ours) != set(theirs):
        return False
    if ours == theirs or not orders(expected):
        return True
    up, down = (
        _rows(database, with_ties_broken(expected, len(theirs[0]), way)) for way in ("ASC", "DESC")
    )
    rank_of = dict(reversed([*zip(theirs, _ranks(up, down), strict=False)]))  # of a row's first
    ranks = [rank_of.get(row, 0) for row in dict.fromkeys(ours)]
    return ranks == sorted(ranks)


def _ranks(up: Sequence[Row], down: Sequence[Row]) -> Iterator[int]:
    """The rank of each place in a result, given that with its ties broken one way and the other.

    A run of ties ends where both have returned the same rows so far.
    """
    rank, surplus = 0, dict[Row, int]()
    for pair in zip(up, down, strict=False):
        yield rank
        for row, change in zip(pair, (1, -1), strict=True):
            if count := surplus.pop(row, 0) + change:
                surplus[row] = count
        rank += not surplus


def _rows(database: Database, query: str) -> list[Row]:
    _, rows = database.run(query, MOST_ROWS + 1)
    if len(rows) > MOST_ROWS:
        raise Invalid(f"it returns more than {MOST_ROWS} rows")
    return rows


def _sql_tokens(query: str) -> list[str]:
    return [token for token in tokens(query) if token != ";"]
