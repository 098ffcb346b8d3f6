"""Reads a list of tools. A tool that cannot be called is left out, with a warning."""

import json
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import structlog

from habitd.daemon.outputs.schema import Part, Schema, required_names
from habitd.daemon.outputs.schema_grammar import rule_for
from habitd.daemon.text import shorten, to_json
from habitd.store.errors import HabitError
from habitd.store.records import ToolSpec

log = structlog.get_logger()


@dataclass(frozen=True)
class Signature:
    """One set of arguments that a tool takes. A schema with `anyOf` at its root has several."""

    required: Sequence[str]
    parameters: dict[str, Any]  # the schema of each, the required first
    others: Part | bool  # the schema of arguments with other names

    def takes(self, names: Collection[str]) -> bool:
        declared = self.others is not False or self.parameters.keys() >= {*names}
        return declared and {*self.required} <= {*names}


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    schema: Schema
    signatures: Sequence[Signature]

    @cached_property
    def parameters(self) -> dict[str, Any]:
        return {name: part for one in self.signatures for name, part in one.parameters.items()}

    @cached_property
    def rules(self) -> dict[int, str]:
        """The Lark expression for each argument's value, by the `id` of its schema."""
        parts = (part for one in self.signatures for part in (*one.parameters.values(), one.others))
        return {id(part): rule_for(self.schema, part) for part in parts}

    @property
    def spec(self) -> ToolSpec:
        return ToolSpec(name=self.name, description=self.description, parameters=self.schema.value)


def read_tools(listed: Sequence[Any], source: str) -> tuple[dict[str, Tool], list[str]]:
    """The usable tools by name, and why each other is left out.

    Takes OpenAI's tools, with or without the `function` wrapper, or MCP's.
    """
    tools, faults = dict[str, Tool](), list[str]()
    for entry in listed:
        if isinstance(tool := _tool_or_fault(json.dumps(entry), source), str):
            faults.append(tool)
        elif tool.name in tools:
            raise HabitError(f"{source} lists the tool {tool.name} twice")
        else:
            tools[tool.name] = tool
    return tools, faults


def usable(specs: Sequence[ToolSpec]) -> dict[str, Tool]:
    """The tools of toolboxes or of an environment that can be called, by name."""
    return read_tools([spec.model_dump() for spec in specs], "the agent's toolboxes")[0]


@lru_cache(maxsize=1024)  # a chat client sends its tools with each message
def _tool_or_fault(entry: str, source: str) -> Tool | str:
    try:
        return _tool(json.loads(entry), source)
    except HabitError as fault:
        log.warning(f"a tool in {source} is left out", detail=str(fault))
        return str(fault)


def _tool(entry: Any, source: str) -> Tool:
    entry = entry.get("function", entry) if isinstance(entry, dict) else entry
    name = entry.get("name") if isinstance(entry, dict) else None
    if not isinstance(name, str) or not re.fullmatch(r"\S+", name):
        raise HabitError(
            f"the tool {shorten(name or entry)} in {source} needs a name without spaces"
        )
    if re.search("[\ud800-\udfff]", to_json(entry)):
        raise HabitError(f"the tool {name!a} in {source} has half of a surrogate pair")
    what = f"`parameters` of {name} in {source}"
    schema = Schema(entry.get("parameters") or entry.get("inputSchema") or {}, what)
    try:
        signatures = _signatures(schema)
    except RecursionError:
        raise HabitError(f"{what} is nested too deeply") from None
    if not signatures:
        raise HabitError(f"{what} admits no object of arguments, or refers to what it lacks")
    return Tool(name, str(entry.get("description") or ""), schema, signatures)


def _signatures(schema: Schema) -> list[Signature]:
    """The root's own signature if it names every argument, and else one for each of its cases."""
    found = [one for case in schema.cases(schema.value) if (one := _signature(schema, case))]
    own = _signature(schema, [schema.value])
    if own and own.parameters and found and all(_adds_nothing(one, own) for one in found):
        return [own]
    return found


def _adds_nothing(case: Signature, root: Signature) -> bool:
    return case.others == root.others and all(
        name in root.parameters and (root.parameters[name] or not part)
        for name, part in case.parameters.items()
    )


def _signature(schema: Schema, case: Sequence[Part]) -> Signature | None:
    """The arguments of parts that all hold, or None if no arguments can fit them."""
    required, declared = required_names(case), dict[str, list[Any]]()
    for part in case:
        if "object" not in part.get("type", "object"):
            return None
        for name, value in part.get("properties", {}).items():
            declared.setdefault(name, []).append(value)
    for name, value in (pair for part in case for pair in _conditional(schema, part)):
        declared.setdefault(name, [{"type": value["type"]} if "type" in value else {}])
    joined = {name: _joined("allOf", parts) for name, parts in declared.items()}
    possible = {name: part for name, part in joined.items() if schema.is_possible(part)}
    if any(name in joined and name not in possible for name in required):
        return None
    others = _others(case, named=bool(joined))
    unnamed = others if isinstance(others, dict) else {}
    return Signature(required, dict.fromkeys(required, unnamed) | possible, others)


def _conditional(schema: Schema, part: Part) -> list[tuple[str, Part]]:
    """The arguments that are declared under a condition, which only the validator can test."""
    branches = [part.get("then"), part.get("else")]
    for key in ("dependentSchemas", "dependencies"):
        branches += part[key].values() if isinstance(part.get(key), dict) else ()
    inner = (one for branch in branches for case in schema.cases(branch or {}) for one in case)
    pairs = (pair for one in inner for pair in one.get("properties", {}).items())
    return [(name, value) for name, value in pairs if isinstance(value, dict)]


def _others(case: Sequence[Part], *, named: bool) -> Part | bool:
    """The schema of undeclared arguments. A tool takes none unless its schema speaks of them."""
    keys = ("additionalProperties", "unevaluatedProperties")
    stated = [part[key] for part in case for key in keys if key in part]
    patterned = [one for part in case for one in part.get("patternProperties", {}).values()]
    implied = not named and any("propertyNames" in p or p.get("minProperties") for p in case)
    admitted = [] if False in stated else stated or [True] * implied
    parts = [one for one in (*patterned, *admitted) if one is not False]
    return _joined("anyOf", parts) if parts else False


def _joined(keyword: str, parts: list[Any]) -> Any:
    return {keyword: parts} if parts[1:] else parts[0]
