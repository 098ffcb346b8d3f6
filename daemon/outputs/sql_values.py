"""The short texts in a database, and which of them a question mentions."""

import re
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from difflib import get_close_matches
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple
from unicodedata import combining, normalize

from habitd.daemon.outputs.base import Invalid
from habitd.daemon.outputs.sql import Database, quoted
from habitd.daemon.outputs.sql_schema import singular
from habitd.daemon.text import same_word, unslug
from habitd.store.errors import Unavailable
from habitd.store.wording import COMMON, fold

MOST_CELLS = 1_000_000  # that are read, shared evenly among the columns
MOST_TEXTS = 100_000  # that are kept; the columns with the fewest go first
FEW = 8  # values, up to which a column is an enumeration
LONGEST_TEXT, LONGEST_PHRASE, MOST_WORDS = 60, 5, 80  # characters, words, words of a question
NEAR = 0.84  # the similarity of a near spelling
FRESH_SECONDS = 600


class Column(NamedTuple):
    table: str
    name: str


class Values:
    """The texts of each column, from the first rows of its table."""

    def __init__(
        self, texts: Mapping[Column, Sequence[str]], enumerated: Collection[Column]
    ) -> None:
        self.enumerations = {column: texts[column] for column in texts if column in enumerated}
        self._names = {
            singular(word) for column in texts for name in column for word in _words(unslug(name))
        }
        self._holders: dict[str, list[tuple[Column, str]]] = defaultdict(list)
        self._buckets: dict[str, list[str]] = defaultdict(list)
        for column, held in texts.items():
            for text in held:
                self._holders[" ".join(_words(text))].append((column, text))
        for phrase in self._holders:
            for key in _buckets(phrase):
                self._buckets[key].append(phrase)
        self.mentioned = lru_cache(maxsize=256)(self._mentioned)

    def spelling(self, column: str, text: str) -> str | None:
        """How the columns of that name spell the text, if they have it in any case or accents."""
        holders = self._holders.get(" ".join(_words(text)), ())
        named = (held for one, held in holders if one.name.lower() == column.lower())
        found = [held for held in named if _folded(held) == _folded(text)]  # A+ is not A-
        return text if text in found else next(iter(found), None)

    def _mentioned(self, question: str) -> list[tuple[Column, str]]:
        """Each value that the question has, with its column. A longer phrase goes first."""
        said, found = _words(question[:2000])[:MOST_WORDS], list[tuple[Column, str]]()
        free = [*range(len(said))]
        for exact in (True, False):
            for place in _places(len(said)):
                part = said[place.start : place.stop]
                if {*place} <= {*free} and (phrase := self._known(part, question, exact)):
                    holders = self._holders[phrase]
                    found += [one for one in holders if one[1] in question] or holders
                    free = [at for at in free if at not in place]
        return found

    def _known(self, said: Sequence[str], question: str, exact: bool) -> str | None:
        phrase = " ".join(said)
        plain = [word in COMMON or singular(word) in self._names for word in said]
        if exact and phrase in self._holders:
            is_code = re.search(rf"\b{phrase.upper()}\b", question)  # IN is India, "in" is not
            return phrase if not all(plain) or is_code else None
        if exact or plain[0] or plain[-1] or len(said) > 3 or not phrase[0].isalpha():
            return None
        similar = [one for key in _buckets(phrase) for one in self._buckets.get(key, [])[:1000]]
        few = (one for one in similar if self._holders[one][0][0] in self.enumerations)
        inflected = [one for one in few if same_word(one, phrase)]
        near = get_close_matches(phrase, similar, 1, NEAR) if len(phrase) > 5 else []
        return next(iter(inflected or near), None)


class ValueCache:
    """Reads the values at first use, and from then on in the background when they are old."""

    def __init__(self, database: Database) -> None:
        self._database, self._values = database, Values({}, ())
        self._schema: object = None
        self._read_at = 0.0

    def get(self) -> Values:
        if (schema := self._database.schema()) is not self._schema:
            self._read(schema)
        elif time.monotonic() > self._read_at + FRESH_SECONDS:
            self._read_at = time.monotonic()
            threading.Thread(target=self._read, args=[schema], daemon=True).start()
        return self._values

    def _read(self, schema: object) -> None:
        with suppress(Unavailable):
            self._values = read_values(self._database)
            self._schema, self._read_at = schema, time.monotonic()


def read_values(database: Database) -> Values:
    """Blocking. Leaves out views, which may be slow, and columns that seem to hold secrets."""
    views, tables = database.views(), database.schema().tables
    columns = [
        Column(table, name) for table in tables if table not in views for name in tables[table]
    ]
    rows = min(MOST_CELLS // max(len(columns), 1), MOST_TEXTS // 5)
    texts, enumerated = dict[Column, list[str]](), list[Column]()
    for column in columns:
        if re.search(r"(?i)pass(wor|wd|$)|secret|token|hash|api_?key", column.name):
            continue
        query = (
            f"SELECT v, count(*) FROM (SELECT {quoted(column.name)} AS v"
            f" FROM {quoted(column.table)} LIMIT {rows})"
            f" WHERE typeof(v) = 'text' AND length(v) <= {LONGEST_TEXT} GROUP BY v"
        )
        with suppress(Invalid):
            counted = database.run(query, rows, patience=0)[1]
            found = [str(text) for text, _ in counted]
            texts[column] = [t for t in found if t.isprintable() and any(map(str.isalpha, t))]
            repeated = any(count != 1 for _, count in counted)
            if repeated and len(texts[column]) > 1 and len(found) <= FEW:
                enumerated.append(column)
    fewest = sorted(texts, key=lambda column: len(texts[column]))
    totals = dict(zip(fewest, accumulate(len(texts[column]) for column in fewest), strict=True))
    return Values({c: held for c, held in texts.items() if totals[c] <= MOST_TEXTS}, enumerated)


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", _folded(text))


def _folded(text: str) -> str:
    """In lower case, and without accents."""
    if text.isascii():
        return text.lower()
    return fold("".join(c for c in normalize("NFKD", text) if not combining(c)))


def _buckets(phrase: str) -> tuple[str, str]:
    """A near spelling is looked for among the texts that share two of its outer letters."""
    return phrase[:2], f"{phrase[:1]}…{phrase[-1:]}"


def _places(words: int) -> Iterator[range]:
    for length in range(LONGEST_PHRASE, 0, -1):
        yield from (range(start, start + length) for start in range(words - length + 1))
