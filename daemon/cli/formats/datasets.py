"""What an agent was taught, as files for other trainers and for spreadsheets."""

import csv
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from habitd.daemon.agent.payloads import Dataset
from habitd.daemon.cli.formats.private import private
from habitd.daemon.outputs.tool_calls import as_openai, calls_in
from habitd.daemon.tasks.formats.tables import guarded
from habitd.daemon.text import as_text, to_json
from habitd.store.outputs import Output

Format = Literal["training", "preference", "csv"]


def write(path: Path, format: Format, dataset: Dataset) -> int:
    """Returns the number of rows written."""
    private(path)
    if format == "csv":
        return _write_csv(path, dataset)
    rows = _training(dataset) if format == "training" else _preferences(dataset)
    lines = [f"{json.dumps(row)}\n" for row in rows]
    path.write_text("".join(lines), encoding="utf-8")
    return len(lines)


def _write_csv(path: Path, dataset: Dataset) -> int:
    with path.open("w", encoding="utf-8-sig", newline="") as file:  # Excel needs the BOM
        writer = csv.writer(file, quoting=csv.QUOTE_ALL)  # or a semicolon could start a cell
        writer.writerow(("input", "expected", "subject"))
        for one in dataset["answers"]:
            row = (one["input"], _text(dataset, one["expected"]), one["subject"] or "")
            writer.writerow(map(guarded, row))
    return len(dataset["answers"])


def _training(dataset: Dataset) -> Iterator[object]:
    for one in dataset["answers"]:
        yield _chat(dataset, one["input"], _answer(dataset, one["expected"]))


def _preferences(dataset: Dataset) -> Iterator[object]:
    for one in dataset["answers"]:
        for wrong in one["rejected"]:
            yield {
                "input": _chat(dataset, one["input"]),
                "preferred_output": [_answer(dataset, one["expected"])],
                "non_preferred_output": [_answer(dataset, wrong)],
            }


def _chat(dataset: Dataset, input: str, *replies: object) -> dict[str, Any]:
    asked = [{"role": "system", "content": dataset["system"]}, {"role": "user", "content": input}]
    tools = [{"type": "function", "function": tool} for tool in dataset["tools"]]
    return {"messages": [*asked, *replies], **({"tools": tools} if tools else {})}


def _answer(dataset: Dataset, answer: Any) -> dict[str, Any]:
    if dataset["output"] == "json" or not isinstance(answer, dict | list):
        return {"role": "assistant", "content": _text(dataset, answer)}
    calls = enumerate(calls_in(Output.of(answer)))
    return {"role": "assistant", "tool_calls": [as_openai(f"call_{n}", call) for n, call in calls]}


def _text(dataset: Dataset, answer: Any) -> str:
    return to_json(answer) if dataset["output"] == "json" else as_text(answer)
