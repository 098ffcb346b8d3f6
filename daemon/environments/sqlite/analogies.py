"""New queries from verified ones, in the owner's own words: the opposite, or another column."""

import re
from collections.abc import Callable, Iterator, Sequence

from habitd.daemon.environments.sqlite.questions import Question
from habitd.daemon.environments.sqlite.survey import Column, Table
from habitd.daemon.outputs.sql import LITERAL
from habitd.store.wording import has_phrase, words

_PAIRS = {
    **dict.fromkeys(("largest", "biggest"), "smallest"),
    **dict.fromkeys(("longest", "tallest"), "shortest"),
    **dict.fromkeys(("most", "greatest"), "least"),
    **{"highest": "lowest", "maximum": "minimum", "latest": "earliest", "best": "worst"},
}
OPPOSITES = {less: more for more, less in reversed(_PAIRS.items())} | _PAIRS | {"fewest": "most"}
_UNIT = r"(?i)\bin (square \w+|\w*(meter|metre|gram)s|miles|feet|dollars|euros|years|days|hours)\b"


def analogies(question: str, query: str, tables: Sequence[Table]) -> Iterator[Question]:
    originals = [(question, query), *_opposite(question, query)]
    yield from originals[1:]
    for original in originals:
        yield from _of_other_columns(*original, tables)
    yield from _counted(question, query)


def in_style_of(precedents: Sequence[str], query: str) -> str:
    """Returns the query in capitals, if most of the owner's queries are."""
    code = [re.sub(LITERAL, "", precedent) for precedent in precedents]
    capitals = sum(one.isupper() for one in code) > len(code) / 2
    return _in_code(query, str.upper) if capitals and query.isascii() else query


def _opposite(question: str, query: str) -> Iterator[Question]:
    """Reverses a question with one superlative, if its query has at most one extreme."""
    found = [word for word in words(question) if word in OPPOSITES or word.endswith("est")]
    bare = re.sub(LITERAL, "", query)
    extremes = re.findall(r"(?i)\b(?:MAX|MIN)\s*\(|\bORDER\s+BY\b", bare)
    if len(found) != 1 or extremes[1:] or re.search(r"(?is)\bORDER\s+BY\b.*,", bare):
        return
    if (word := found[0]) not in OPPOSITES or has_phrase(question, f"at {word}"):
        return

    def reverse(code: str) -> str:
        code = re.sub(
            rf"(?i)(?<![a-z]){word}(?![a-z])", lambda m: _cased(OPPOSITES[word], m[0]), code
        )
        code = re.sub(
            r"(?i)\b(MAX|MIN)(?=\s*\()", lambda m: "MIN" if m[0].upper() == "MAX" else "MAX", code
        )
        return re.sub(
            r"(?i)(?:\s+(ASC|DESC))?(\s+LIMIT\s+1\b)",
            lambda m: m[2] if (m[1] or "").upper() == "DESC" else f" DESC{m[2]}",
            code,
        )

    if (opposite := _in_code(query, reverse)) != query:
        yield _swap(question, word, OPPOSITES[word]), opposite


def _of_other_columns(question: str, query: str, tables: Sequence[Table]) -> Iterator[Question]:
    code = re.sub(LITERAL, "", query)

    def uses(column: Column | Table) -> int:
        return len(re.findall(rf"(?i)(?<!\w){re.escape(column.sql)}(?!\w)", code))

    if re.search(r"[<>]=?\s*\d", code) or re.search(_UNIT, question):
        return  # a threshold or a unit fits only its own column
    used = list(filter(uses, tables))
    for table in used:
        mentioned = [c for c in table.columns if c != table.key and has_phrase(question, c.words)]
        elsewhere = {c.words for other in used if other != table for c in other.columns}
        if not all(map(uses, mentioned)):
            continue  # "population density" names two columns and means one
        for old in (one for one in mentioned if one.words not in elsewhere):
            if any(has_phrase(question, f"{old.words} {other.words}") for other in tables):
                continue  # it is half of a compound, such as "capital city"
            listed = re.match(rf"(?i)\s*SELECT\s+{re.escape(old.sql)}\s+FROM", code)
            shown = listed and uses(old) == 1 and OPPOSITES.keys().isdisjoint(words(old.words))
            for new in table.columns:
                fits = (old.numeric and new.numeric) or (shown and not new.words.endswith("name"))
                if fits and new != table.key and not uses(new):
                    yield _swap(question, old.words, new.words), _renamed(query, old, new)


def _counted(question: str, query: str) -> Iterator[Question]:
    """Turns a "which" question into a "how many" question, or the reverse."""
    asked = re.fullmatch(r"(?i)(?:what|which) (?:are the )?(?!is |are |does )(\w.*)", question)
    listing = re.fullmatch(r"(?is)SELECT\s+([\w.]+)(\s+FROM\s.*)", query)
    plural = asked and re.search(r"^(\w+ )?\w{3,}s\b(?! of)", asked[1])
    if asked and plural and listing and not re.search(r"(?i)\b(GROUP|LIMIT|MAX|MIN)\b", query):
        yield f"how many {asked[1]}", f"SELECT COUNT(DISTINCT {listing[1]}){listing[2]}"
    asked = re.fullmatch(r"(?i)how many (\w.*)", question)
    if asked and (count := re.fullmatch(r"(?is)SELECT\s+COUNT\s*\(([a-z][\w. ]*)\)(.*)", query)):
        yield f"which {asked[1]}", f"SELECT {count[1].strip()}{count[2]}"


def _renamed(query: str, old: Column, new: Column) -> str:
    name = rf"(?i)(?<!\w){re.escape(old.sql)}(?!\w)"
    return _in_code(query, lambda code: re.sub(name, lambda m: _cased(new.sql, m[0]), code))


def _swap(question: str, old: str, new: str) -> str:
    return re.sub(rf"(?i)\b{re.escape(old)}\b", lambda _: new, question)


def _cased(word: str, like: str) -> str:
    return word.upper() if like.isupper() and word.isascii() else word


def _in_code(query: str, change: Callable[[str], str]) -> str:
    """Applies `change` to all of the query but its string literals."""
    parts = re.split(LITERAL, query)
    return "".join(f"'{part}'" if place % 2 else change(part) for place, part in enumerate(parts))
