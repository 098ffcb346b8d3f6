"""One question inside another: "the capital of Peru", and "the country with the most lakes"."""

import random
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from habitd.daemon.environments.sqlite.survey import Table, plural
from habitd.daemon.outputs.slots import quotes
from habitd.daemon.outputs.sql import LITERAL, compared_literals, without_literals
from habitd.store.experience import Memory

EXPLORED_WEIGHT = 0.3  # how often an explored task is drawn, relative to one in the owner's words
MOST_WORDS = 18

_PHRASES = (  # a question, and the things that it asks for
    (r"(?:(?:what|which) (?:is|are)|(?:give|show|tell) me|list|name) (?:all )?(the .+)", r"\1"),
    (r"(?:what|which) (THING) (?:has|have) (.+)", r"the \1 with \2"),
    (r"(?:what|which) (THING) (?:does|do) (.+)", r"the \1 that \2"),
    (r"(?:what|which) (THING) (?!is )(.+)", r"the \1 that \2"),
)


@dataclass(frozen=True)
class _Part:
    memory: Memory
    text: str  # of an inner part, the phrase; of an outer one, the value that it replaces
    domain: frozenset[str]  # the values of the column that it yields, or that it tests

    @cached_property
    def outline(self) -> str:
        return without_literals(str(self.memory.answer))

    @cached_property
    def weight(self) -> float:
        invention = self.memory.invention
        return EXPLORED_WEIGHT if invention and not invention.sources else 1


def nested(
    memories: Sequence[Memory], tables: Sequence[Table], depth: int, rng: random.Random
) -> Iterator[tuple[str, str, tuple[Memory, Memory]] | None]:
    """Endlessly yields a question, its query and their sources, or None for a failed draw.

    A query has at most `depth` nested SELECTs.
    """
    inners = [part for memory in memories if (part := _inner(memory, tables))]
    outers = [part for memory in memories if (part := _outer(memory, tables))]
    nouns = "|".join(re.escape(table.words) for table in tables)
    used = Counter[tuple[bool, str]]()

    def draw(parts: Sequence[_Part]) -> _Part:
        """Draws a part, preferring query shapes that were seldom drawn."""
        kinds = [(parts is outers, part.outline) for part in parts]
        weights = [part.weight / (1 + used[kind]) for part, kind in zip(parts, kinds, strict=True)]
        [place] = rng.choices(range(len(parts)), weights)
        used[kinds[place]] += 1
        return parts[place]

    while inners and outers:
        outer = draw(outers)
        if not (fitting := [one for one in inners if _overlap(one.domain, outer.domain)]):
            yield None
            continue
        inner = draw(fitting)
        value = (
            rf"(?i)(?:the )?(?:(?:{nouns}) (?:of )?)?\b{re.escape(outer.text)}\b(?: (?:{nouns})\b)?"
        )
        question = inner.text.join(re.split(value, outer.memory.input))
        within = f" IN ({str(inner.memory.answer).rstrip('; ')})"
        query = within.join(re.split(rf"\s*=\s*{LITERAL}", str(outer.memory.answer))[::2])
        fits = _depth(query) <= depth and len(question.split()) <= MOST_WORDS
        yield (question, query, (outer.memory, inner.memory)) if fits else None


def _inner(memory: Memory, tables: Sequence[Table]) -> _Part | None:
    head = re.match(r"(?i)SELECT\s+(?:DISTINCT\s+)?(?:\w+\.)?(\w+)\s+FROM\s", str(memory.answer))
    narrowed = re.search(r"(?i)\b(WHERE|LIMIT)\b", str(memory.answer))
    things = "|".join(re.escape(noun) for t in tables for noun in (t.words, plural(t.words)))
    for template, phrase in _PHRASES:
        pattern = template.replace("THING", things)
        if head and (asked := re.fullmatch(pattern, memory.input.strip(" ?."), re.IGNORECASE)):
            domain = _domain(head[1], tables) if narrowed else None
            return _Part(memory, asked.expand(phrase), domain) if domain else None
    return None


def _outer(memory: Memory, tables: Sequence[Table]) -> _Part | None:
    query = str(memory.answer)
    details = compared_literals(query)
    equalities = re.findall(rf"\w\s*=\s*{LITERAL}", query)
    if len({*details}) != 1 or len(equalities) != len(re.findall(LITERAL, query)):
        return None
    column, value = details[0]
    introduced = rf"(?i)\b(named|called|{column.replace('_', ' ')}) {re.escape(value)}"
    if not quotes(value, memory.input) or re.search(introduced, memory.input):
        return None
    return _Part(memory, value, _domain(column, tables))


def _domain(name: str, tables: Sequence[Table]) -> frozenset[str]:
    columns = (one for table in tables for one in table.columns if one.sql.lower() == name.lower())
    return frozenset(value for column in columns for value in column.names)


def _overlap(ours: frozenset[str], theirs: frozenset[str]) -> bool:
    return len(ours & theirs) > len(ours) / 2


def _depth(query: str) -> int:
    """How many SELECTs stand inside one another."""
    open_, deepest = list[bool](), 0
    for token in re.findall(r"(?i)\(\s*SELECT\b|[()]", re.sub(LITERAL, "", query)):
        open_ = open_[:-1] if token == ")" else [*open_, token != "("]
        deepest = max(deepest, sum(open_))
    return deepest + 1
