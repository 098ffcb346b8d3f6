"""One SQLite query, graded by its result."""

import re
from collections.abc import Collection, Mapping

from habitd.daemon.agent.forms.database import Database, Row
from habitd.daemon.agent.forms.form import Form, Invalid
from habitd.store.events import Answer

MOST_ROWS = 100_000

LITERAL = r"'((?:[^']|'')*)'"


class SqlForm(Form):
    def __init__(self, database: Database | None) -> None:
        self._database = database

    def grammar(self, known: Collection[str], rejected: Collection[Answer] = ()) -> str:
        return r"answer: /(SELECT|WITH|select|with)\s([^;']|'[^']*')+;?/"

    def check(self, answer: Answer) -> Answer:
        query = str(super().check(answer))
        if self._database:
            self._database.compile(query)
        return query

    def same(self, output: Answer, expected: Answer) -> bool:
        if not isinstance(output, str) or not isinstance(expected, str):
            return False
        if _plain(output) == _plain(expected):
            return True
        try:
            return bool(self._database) and self._rows(output) == self._rows(expected)
        except Invalid:
            return False

    def details(self, answer: Answer) -> list[tuple[str, str]]:
        found = re.findall(rf"""(?:(\w+)["`\]]?\s*(?:==?|<>|!=)\s*)?{LITERAL}""", str(answer))
        return [(column.lower(), text.replace("''", "'")) for column, text in found if column]

    def with_details(self, answer: Answer, new: Mapping[str, str]) -> Answer:
        def swap(literal: re.Match[str]) -> str:
            old = literal[1].replace("''", "'")
            return "'" + new.get(old, old).replace("'", "''") + "'"

        return re.sub(LITERAL, swap, str(answer))

    def outline(self, answer: Answer) -> Answer:
        return re.sub(LITERAL, "'...'", str(answer))

    def _rows(self, query: str) -> set[Row]:
        assert self._database
        _, rows = self._database.run(query, MOST_ROWS + 1)
        if len(rows) > MOST_ROWS:
            raise Invalid(f"it returns more than {MOST_ROWS} rows")
        return set(rows)


def _plain(query: str) -> list[str]:
    """Its tokens, with letter case kept only inside quotes."""
    tokens = re.findall(r"""'[^']*'|"[^"]*"|\w+|[^\s;]""", query)
    return [token if token[0] in "'\"" else token.lower() for token in tokens]
