"""A grammar for queries in which each word is SQL's own, or a name that the database has.

It checks words, and leaves syntax to the model. A query may use an alias
before it defines it, and a free choice there would admit any made-up column. So until it has
defined one, it may use only short aliases, and those of the queries that it is given.
"""

import re
import sqlite3
from collections.abc import Collection, Iterable
from contextlib import closing
from functools import cache
from string import ascii_lowercase, digits

from habitd.daemon.outputs.sql import quoted
from habitd.daemon.outputs.sql_schema import Schema, singular

_KEYWORDS = re.findall(
    r"\w+",
    "select distinct all where group by having order asc desc nulls first last limit offset union"
    " intersect except and or not in is isnull notnull null like glob regexp match escape between"
    " exists case when then else end cast collate nocase binary rtrim on using inner left right"
    " full outer cross natural true false over partition filter rows range groups unbounded"
    " preceding following current row exclude no others ties values current_date current_time"
    " current_timestamp rowid",
)
_CLAUSES = ("from", "join", "as", "with", "window")  # each has a rule of its own
_RESERVED = {*_KEYWORDS, *_CLAUSES} - {"first", "last", "rows", "range", "no"}
_USUAL_ALIASES = ("total", "count", "cnt", "n", "num", "sub", "subquery", "tmp")

# A GAP is all the signs between two words; the terminals after it are kinds of GAP. Both one
# regular expression and a terminal for each sign pass llguidance's limits on a real vocabulary.
_RULES = r"""
answer: steps (word | last)? ";"? | opening OPEN
steps: /(?i:select)/ GAP | steps step
step: word GAP | word? TEXT GAP? | FUNCTION OPENS | FROM OPENS | last (GAP | listed) | compared
word: KEYWORD | NUMBER | COLUMN | ALIAS | field | FROM SPACE sources | /(?i:distinct)/ SPACE FROM
field: OWN_COLUMN | QUALIFIER (COLUMN | ALIAS) | QUALIFIER "*"
last: AS SPACE (NAME | TEXT) | (word | TEXT | last) CLOSES NAME | FUNCTION CALLS NAME
source: TABLE (SPACE (AS SPACE)? NAME)?
sources: source (COMMA source)*
listed: COMMA sources GAP
compared: (word | TEXT) (EQUALS | SPACE /(?i:like)/ SPACE) /"[^"]*"/ GAP?
opening: /(?i:with)/ SPACE | defined /(?i:group|order|having)/ SPACE | steps unlisted
defined: steps last GAP | defined step
unlisted: FROM SPACE (sources COMMA)? BUILT_IN | /(?i:with|window)/ SPACE
BUILT_IN: /(?i:json_each|json_tree|sqlite_|pragma_)/
FROM: /(?i:from|join)/
AS: /(?i:as)/
GAP: /[ \t\n(),+*\/%<>=!|&~-]+/
SPACE: /[ \t\n]+/
OPENS: SPACE? "(" GAP?
CLOSES: GAP? ")" SPACE?
CALLS: SPACE? "(" CLOSES
COMMA: SPACE? "," SPACE?
EQUALS: GAP? /[=>]/ SPACE?
TEXT: /'[^']*'/
NUMBER: /([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|0x[0-9a-fA-F]+/
NAME: UNRESERVED | /"[^"]+"|`[^`]+`|\[[^\]]+\]/
QUALIFIER: (ALIAS | (/[a-zA-Z]{1,3}/ | ABBREVIATION) /[0-9]*/ | TABLE /[a-zA-Z]*[0-9]+/) "."
OPEN: /([^;']|'[^']*')+;?/
"""


def query_grammar(schema: Schema, aliases: Collection[str]) -> str:
    """Lark rules that define `answer`. `aliases` are those that it may use before defining them."""
    columns = sorted({name for names in schema.tables.values() for name in names})
    owned = (
        rf"{_names([table])}\.({_names(names)}|\*|(?i:rowid))"
        for table, names in schema.tables.items()
    )
    short = {a for table in schema.tables for a in _abbreviations(table) if not schema.table(a)}
    terminals = {
        "KEYWORD": _any_of(_KEYWORDS),
        "UNRESERVED": f"(?i:{_other_than(_RESERVED)})",
        "FUNCTION": _any_of(filter(str.isidentifier, _functions())),
        "TABLE": _names(schema.tables),
        "COLUMN": _names(columns),
        "OWN_COLUMN": "|".join(owned),
        "ABBREVIATION": _any_of({"t", *short}),
        "ALIAS": rf"{_any_of({*aliases, *_USUAL_ALIASES})}[0-9]*",
    }
    return _RULES + "\n".join(f"{name}: /{pattern}/" for name, pattern in terminals.items())


def aliases_in(queries: Iterable[str]) -> set[str]:
    """The names after AS, after a parenthesis or before a dot, less their final digits."""
    defining = re.compile(r"(?i)(?:\bas\s+|\)\s*(?!as\b))([^\W\d]\w*)|([^\W\d]\w*)\.")
    found = (defining.findall(re.sub(r"'[^']*'", "", query)) for query in queries)
    names = {(a or b).lower().rstrip(digits) for pairs in found for a, b in pairs}
    return names - {*_KEYWORDS, *_CLAUSES}


@cache
def _functions() -> set[str]:
    with closing(sqlite3.connect(":memory:")) as db:
        return {name for (name,) in db.execute("SELECT name FROM pragma_function_list")}


def _abbreviations(table: str) -> set[str]:
    """Such as oi, orde, order and items for `order_items`."""
    parts = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", table) or ["t"]
    found = {"".join(part[0] for part in parts), parts[0][:4], singular(parts[0]), *parts}
    return {one.lower() for one in found} - {*_KEYWORDS, *_CLAUSES}


def _names(names: Iterable[str]) -> str:
    """Each name in each kind of quotes, and bare if it is one word."""
    forms = (
        (quoted(name), f"`{name}`", f"[{name}]", *re.findall(r"\A\w+\Z", name)) for name in names
    )
    return _any_of(form for some in forms for form in some)


def _other_than(taken: Collection[str], start: str = "") -> str:
    """The rest of any word that is not `taken`. llguidance's own `~` passes its limits here."""
    following = sorted({w[len(start)] for w in taken if w.startswith(start) and w != start})
    letters = sorted({*ascii_lowercase, "_", *(digits if start else "")} - {*following})
    options = [f"[{''.join(letters)}][a-z0-9_äöüß]*"]
    options += [letter + _other_than(taken, start + letter) for letter in following]
    return f"({'|'.join(options)})" + ("?" if start and start not in taken else "")


def _any_of(texts: Iterable[str]) -> str:
    escaped = (re.sub(r"[\W]", lambda c: rf"\x{{{ord(c[0]):x}}}", text) for text in sorted(texts))
    return f"(?i:{'|'.join(escaped)})"
