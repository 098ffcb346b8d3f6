"""Calls from a tool's schema, where the environment lists none. Their values are real ones."""

import random
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from habitd.daemon.agent.forms import Invalid
from habitd.daemon.agent.forms.form import words
from habitd.daemon.agent.forms.json_value import parse
from habitd.daemon.agent.practice.environment import Option
from habitd.daemon.agent.tools import ToolSpec
from habitd.store.events import Answer, Call, Step

LONGEST_VALUE, MOST_HEARD = 40, 500


class Improviser:
    def __init__(
        self, tools: Sequence[ToolSpec], verified: Iterable[Call], rng: random.Random
    ) -> None:
        self._tools, self._rng = tools, rng
        self._values, self._heard = defaultdict[str, list[Answer]](list), dict[str, None]()
        for call in verified:
            for name, value in call.arguments.items():
                self._values[name].append(value)

    def hear(self, step: Step) -> None:
        """What one tool lists, another may take."""
        if not step.failed and step.result != "done" and len(self._heard) < MOST_HEARD:
            texts = (text.strip(" -*\t") for text in _texts(step.result or ""))
            self._heard |= dict.fromkeys(t for t in texts if 0 < len(t) <= LONGEST_VALUE)

    def options(self) -> list[Option]:
        return [option for tool in self._tools if (option := self._option(tool))]

    def _option(self, tool: ToolSpec) -> Option | None:
        schema: dict[str, Any] = tool.parameters
        properties, required = schema.get("properties", {}), schema.get("required", [])
        known = {name: self._known(name, properties.get(name)) for name in (*required, *properties)}
        optional = [name for name, values in known.items() if values and name not in required]
        some = self._rng.sample(optional, self._rng.randint(0, min(len(optional), 1)))
        arguments: dict[str, Answer] = {}
        for name in (*required, *some):
            if not (values := known[name] or [*self._heard]):
                return None
            arguments[name] = self._rng.choice(values)
        details = " and ".join(f"{words(name)} {value}" for name, value in arguments.items())
        wording = f"{words(tool.name)} for {details}" if details else words(tool.name)
        return Option(call=Call(tool=tool.name, arguments=arguments), wording=wording)

    def _known(self, name: str, schema: Any) -> Sequence[Answer]:
        schema = schema if isinstance(schema, dict) else {}
        plain: dict[str, list[Answer]] = {
            "boolean": [True, False],
            "integer": [1, 2, 5],
            "number": [1, 2.5],
        }
        stated = schema.get("enum") or self._values[name] or schema.get("examples")
        return stated or plain.get(str(schema.get("type")), [])


def _texts(result: str) -> Iterator[str]:
    """The strings in JSON, or else the items of a list."""
    waiting: list[Answer] = [*re.split(r"[\n,;|]", result)]
    with suppress(Invalid):
        waiting = [parse(result)]
    while waiting:
        if isinstance(value := waiting.pop(), str):
            yield value
        elif isinstance(value, dict | list):
            waiting += value.values() if isinstance(value, dict) else value
