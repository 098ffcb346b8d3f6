"""Reads what is to be put on a to-do list or taken off it. The items are kept as they were said."""

import re

from habitd.daemon.home.actions import Effect
from habitd.daemon.home.meaning import Meaning, Problem
from habitd.daemon.home.names import Names
from habitd.daemon.home.orders import Order
from habitd.daemon.home.targets import Finder
from habitd.daemon.home.words import tagged


def list_orders(text: str, names: Names) -> Meaning | None:
    """None if the sentence is not about a list of this house."""
    table, lists = names.language.table["lists"], [e for e in names.entities if e.domain == "todo"]
    for intent, patterns in table.items():
        for pattern in patterns if isinstance(patterns, list) and lists else ():
            if not (found := re.search(pattern, text.strip(" .!?"), re.IGNORECASE)):
                continue
            said = found.groupdict().get("list") or lists[0].name * (len(lists) == 1)
            naming = [word for word in tagged(said, names) if word.names_something]
            target = Finder(names, lists).find(naming)
            opening = tagged(text[: found.start("item")], names)
            if not naming or target.doubt in ("unknown", "unable"):
                continue
            if any(word.has("negation", "other", "ask", "opens_question") for word in opening):
                return None
            if target.doubt:
                return Meaning(problem=Problem("which", target.entities))
            parts = re.split(table["separator"], found["item"])
            items = (re.sub(table["article"], "", item, flags=re.IGNORECASE) for item in parts)
            effects = (Effect(intent, {"item": item}) for item in items if item)
            return Meaning((*(Order(effect, target.entities) for effect in effects),), literal=True)
    return None
