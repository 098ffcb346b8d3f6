"""Reads the agents and the test rules, and judges an answer to one of their cases."""

import hashlib
import json
import re
import sqlite3
import tomllib
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).parent
HALVES = ("development", "unseen")
QUERY_STEPS = 1000  # thousands of SQLite's instructions, after which an answer counts as wrong

Row = dict[str, Any]


@dataclass(frozen=True)
class Case:
    input: str | Row
    expected: Any  # to test a text: the words that it `must` and `must_not` have
    judged: tuple[str, ...] | None = None  # the arguments of a call that count; None for all

    @property
    def row(self) -> Row:
        return {"input": self.input, "expected": self.expected}


@dataclass(frozen=True)
class Agent:
    name: str
    output: str
    instructions: str
    examples: tuple[Case, ...]
    ordinary: tuple[Case, ...]
    labels: list[str] | None = None
    tools: dict[str, Row] | None = None  # each one's JSON Schema
    database: str | None = None  # the script that makes it
    embedder: str | None = None

    def right(self, case: Case, answer: Any) -> bool:
        if not isinstance(answer, dict if self.tools else str):
            return False
        match self.output:
            case "tool_call":
                return _call(answer, case.judged) == _call(case.expected, case.judged)
            case "sql":
                return self.rows(answer) == self.rows(case.expected)
            case "text":
                must, must_not = case.expected["must"], case.expected.get("must_not", ())
                has = {words for words in (*must, *must_not) if _has(answer, words)}
                return has == {*must}
        return answer == case.expected

    def rows(self, query: str) -> set[tuple[Any, ...]] | None:
        """Its result, whatever the order of rows and columns. None if it fails."""
        with closing(sqlite3.connect(":memory:")) as database:
            database.executescript(f"{self.database}; PRAGMA query_only = ON")
            steps = count()
            database.set_progress_handler(lambda: next(steps) > QUERY_STEPS, 1000)
            try:
                rows = database.execute(query).fetchall()
            except sqlite3.Error:
                return None
        return {tuple(sorted(map(_cell, row))) for row in rows}


@dataclass(frozen=True)
class Rule:
    name: str
    half: str
    agent: Agent
    condition: str
    effect: str
    input: str | Row
    expected: Any  # None if the owner only comments
    comment: str
    holds: tuple[Case, ...]
    near: tuple[Case, ...]
    absorb: bool

    @property
    def ordinary(self) -> tuple[Case, ...]:
        """The agent's. A text must also lack the words that the rule asks for under a condition."""
        if self.agent.output != "text" or not self.near:
            return self.agent.ordinary
        words = {"must_not": self.holds[0].expected["must"]}
        return tuple(replace(case, expected=case.expected | words) for case in self.agent.ordinary)


def read_agents() -> dict[str, Agent]:
    agents = {}
    for name, table in _read("agents").items():
        table |= {key: _cases(table[key], table["output"]) for key in ("examples", "ordinary")}
        if "tools" in table:
            table["tools"] = {tool: _schema(one) for tool, one in table["tools"].items()}
        agents[name] = Agent(name, **table)
    return agents


def read_rules(half: str) -> list[Rule]:
    agents, rules = read_agents(), []
    for name, table in _read(half).items():
        agent, judged = agents[table["agent"]], tuple(table.pop("judged", ()))
        table |= {
            "agent": agent,
            "expected": _answer(table["expected"], agent.output) if "expected" in table else None,
            "holds": _cases(table["holds"], agent.output, judged),
            "near": _cases(table.get("near", ()), agent.output),
            "absorb": table.get("absorb", False),
        }
        rules.append(Rule(name, half, **table))
    return rules


def key(*values: object) -> str:
    """A short hash, so that a cached result is not reused for an edited rule."""
    return hashlib.sha256(repr(values).encode()).hexdigest()[:12]


def write_rows(path: Path, cases: Iterable[Case]) -> Path:
    path.write_text("".join(f"{json.dumps(case.row)}\n" for case in cases))
    return path


def _read(name: str) -> Row:
    return tomllib.loads((FOLDER / f"{name}.toml").read_text("utf-8"))


def _cases(pairs: Any, output: str, judged: tuple[str, ...] | None = None) -> tuple[Case, ...]:
    return tuple(Case(input, _answer(answer, output), judged) for input, answer in pairs)


def _answer(written: Any, output: str) -> Any:
    if output != "tool_call":
        return written
    [(name, arguments)] = written.items()
    return {"name": name, "arguments": arguments}


def _schema(parameters: Row) -> Row:
    properties = {
        name.rstrip("?"): {"type": kind} if isinstance(kind, str) else {"enum": kind}
        for name, kind in parameters.items()
    }
    required = [name for name in parameters if not name.endswith("?")]
    return {"type": "object", "properties": properties, "required": required}


def _call(call: Row, judged: tuple[str, ...] | None) -> tuple[str, Row]:
    return call["name"], {
        name: value.casefold() if isinstance(value, str) else value
        for name, value in call["arguments"].items()
        if judged is None or name in judged
    }


def _cell(value: object) -> str:
    return f"{value:.2f}" if isinstance(value, int | float) else repr(value)


def _has(text: str, words: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(words)}(?!\w)", text, re.I))
