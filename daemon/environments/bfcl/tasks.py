"""Reads the multi-turn tasks and the tools of the installed package `bfcl-eval`."""

import ast
import importlib
import inspect
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files
from importlib.util import find_spec
from typing import Any, Literal, get_args

from pydantic import JsonValue

from habitd.store.errors import HabitError
from habitd.store.records import Call, ToolSpec

INSTALL = "pip install --no-deps bfcl-eval==2026.3.23"
TASKS = "BFCL_v4_multi_turn_base.json"

Api = Literal[
    "GorillaFileSystem",
    "MathAPI",
    "MessageAPI",
    "TicketAPI",
    "TradingBot",
    "TravelAPI",
    "TwitterAPI",
    "VehicleControlAPI",
]
"""The simulated ones. The package's others search the web or write files."""

_TYPES = {"float": "number", "dict": "object"}


@dataclass(frozen=True)
class Turn:
    request: str
    calls: tuple[Call, ...]  # the reference solution


@dataclass(frozen=True)
class Task:
    id: str
    states: dict[str, Any]  # at the start, for each API that it involves
    excluded: frozenset[str]  # tools
    turns: tuple[Turn, ...]


def module(name: str) -> Any:
    """A module of the package. Raises HabitError if that is not installed."""
    if not find_spec("bfcl_eval"):
        raise HabitError(f"BFCL is not installed: {INSTALL}")
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise HabitError(f"this release of BFCL does not fit ({error}): {INSTALL}") from None


def constants() -> Any:
    return module("bfcl_eval.constants.executable_backend_config")


def api_class(api: str) -> Any:
    return getattr(module(constants().CLASS_FILE_PATH_MAPPING[api]), api)


def read_tools(api: str) -> Iterator[ToolSpec]:
    """Each is described by its own first sentence, without the API's that they all start with."""
    for tool in _rows("multi_turn_func_doc", constants().MULTI_TURN_FUNC_DOC_FILE_MAPPING[api]):
        own = tool["description"].rpartition("Tool description:")[2].strip()
        description = re.split(r"(?<=\.)\s", own, maxsplit=1)[0]
        schema = _json_schema(tool["parameters"])
        yield ToolSpec(name=tool["name"], description=description, parameters=schema)


def read_tasks() -> list[Task]:
    classes = {api: api_class(api) for api in get_args(Api)}
    answers = {row["id"]: row["ground_truth"] for row in _rows("possible_answer", TASKS)}
    tasks = []
    for row in _rows(TASKS):
        involved = [classes[api] for api in row["involved_classes"]]
        turns = (
            Turn(said[0]["content"], tuple(parse_call(call, involved) for call in calls))
            for said, calls in zip(row["question"], answers[row["id"]], strict=True)
        )
        states = {api: row["initial_config"].get(api, {}) for api in row["involved_classes"]}
        excluded = frozenset(row.get("excluded_function", ()))
        tasks.append(Task(row["id"], states, excluded, tuple(turns)))
    return tasks


def parse_call(source: str, classes: list[Any]) -> Call:
    """Reads a reference call, which is written as Python, without running it."""
    match ast.parse(source, mode="eval").body:
        case ast.Call(func=ast.Name(id=name), args=positional, keywords=named):
            method = next(getattr(one, name) for one in classes if hasattr(one, name))
            nodes = dict(zip([*inspect.signature(method).parameters][1:], positional, strict=False))
            nodes |= {str(one.arg): one.value for one in named}
            return Call(tool=name, arguments={k: ast.literal_eval(v) for k, v in nodes.items()})
    raise HabitError(f"BFCL's reference {source} is no call: {INSTALL}")


def _json_schema(theirs: dict[str, Any]) -> dict[str, JsonValue]:
    """BFCL has Python's names for types, and lists an argument's choices in its description."""
    schema = {key: value for key, value in theirs.items() if key in ("description", "required")}
    schema["type"] = _TYPES.get(theirs["type"], theirs["type"])
    if "items" in theirs:
        schema["items"] = _json_schema(theirs["items"])
    if "properties" in theirs:
        schema["properties"] = {n: _json_schema(one) for n, one in theirs["properties"].items()}
    if listed := re.search(r"\[Enum\]: (.*)", theirs.get("description", "")):
        schema.get("items", schema)["enum"] = [one.strip('[]". ') for one in listed[1].split(",")]
    return schema


def _rows(*path: str) -> list[Any]:
    try:
        text = files("bfcl_eval").joinpath("data", *path).read_text("utf-8")
    except OSError:
        raise HabitError(f"this release of BFCL has no {path[-1]}: {INSTALL}") from None
    return [json.loads(line) for line in text.splitlines()]
