"""What an agent was taught, as files for other trainers and for spreadsheets."""

import csv
import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from habitd.daemon.cli.formats.tables import guarded
from habitd.daemon.outputs.tool_calls import as_openai, call_of
from habitd.daemon.text import as_text, to_json
from habitd.store.outputs import Output

Lesson = dict[str, Any]
"""An `input` with its `expected` answer, the `rejected` ones, and its `subject`."""


def write(path: Path, format: str, agent: dict[str, Any], lessons: Iterable[Lesson]) -> int:
    """`agent` has its `system` text, its `output` form and its `tools`. Returns the rows."""
    path.touch(mode=0o600)
    if format == "csv":
        return _write_csv(path, agent, lessons)
    lines = [json.dumps(row) for one in lessons for row in _FORMATS[format](agent, one)]
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return len(lines)


def _write_csv(path: Path, agent: dict[str, Any], lessons: Iterable[Lesson]) -> int:
    rows = [(one["input"], _text(agent, one["expected"]), one["subject"] or "") for one in lessons]
    with path.open("w", encoding="utf-8-sig", newline="") as file:  # Excel needs the BOM
        writer = csv.writer(file, quoting=csv.QUOTE_ALL)  # or a semicolon could start a cell
        writer.writerow(("input", "expected", "subject"))
        writer.writerows(map(guarded, row) for row in rows)
    return len(rows)


def _training(agent: dict[str, Any], lesson: Lesson) -> Iterator[object]:
    asked = _asked(agent, lesson)
    yield asked | {"messages": [*asked["messages"], _answer(agent, lesson["expected"])]}


def _preferences(agent: dict[str, Any], lesson: Lesson) -> Iterator[object]:
    for wrong in lesson["rejected"]:
        yield {
            "input": _asked(agent, lesson),
            "preferred_output": [_answer(agent, lesson["expected"])],
            "non_preferred_output": [_answer(agent, wrong)],
        }


def _asked(agent: dict[str, Any], lesson: Lesson) -> dict[str, Any]:
    messages = [
        {"role": "system", "content": agent["system"]},
        {"role": "user", "content": lesson["input"]},
    ]
    tools = [{"type": "function", "function": tool} for tool in agent["tools"]]
    return {"messages": messages} | ({"tools": tools} if tools else {})


def _answer(agent: dict[str, Any], answer: Any) -> dict[str, Any]:
    if agent["output"] == "json" or not isinstance(answer, dict):
        return {"role": "assistant", "content": _text(agent, answer)}
    return {"role": "assistant", "tool_calls": [as_openai("call_0", call_of(Output.of(answer)))]}


def _text(agent: dict[str, Any], answer: Any) -> str:
    return to_json(answer) if agent["output"] == "json" else as_text(answer)


_FORMATS: dict[str, Callable[[dict[str, Any], Lesson], Iterator[object]]] = {
    "training": _training,
    "preference": _preferences,
}
