"""Writes an inferred agent into a config, with its schema or tools: all of it, or nothing."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from habitd.daemon.cli import inference
from habitd.daemon.cli.install import toml_value
from habitd.daemon.config.agent import AgentSpec, HouseSpec, OutputKind
from habitd.daemon.config.load import load
from habitd.daemon.config.schema import NAME
from habitd.daemon.outputs.actions import ActionSpace
from habitd.daemon.outputs.base import Invalid
from habitd.daemon.outputs.sql import Database
from habitd.daemon.tasks.formats.rows import Rows
from habitd.daemon.text import shorten
from habitd.store.errors import Conflict, HabitError
from habitd.store.outputs import Output

FOR_A_HOUSE = "Carry out the command with a tool. Never guess a device's state, or the time."


@dataclass(frozen=True)
class Declaration:
    name: str
    keys: Mapping[str, object]  # of its table
    files: dict[str, object] = field(default_factory=dict)  # JSON beside the config, by name

    @classmethod
    def infer(
        cls,
        name: str,
        rows: Rows,
        output: OutputKind,
        instructions: str | None,
        database: Path | None,
    ) -> "Declaration":
        _check_name(name)
        fixed = instructions or inference.INSTRUCTIONS[output]
        keys: dict[str, str | int] = {"instructions": fixed, "output": output}
        files: dict[str, object] = {}
        if output == "json":
            keys["schema"] = file = f"{name}.schema.json"
            files[file] = inference.record_schema(rows.good)
            fixed += json.dumps(files[file])
        if output == "tool_call":
            keys["tools"] = file = f"{name}.tools.json"
            files[file] = inference.tools_of(rows.good)
        if database:
            keys["database"] = str(database := database.expanduser().absolute())
            tables = Database(database).tables()
            fixed += " ".join(" ".join([table, *tables[table]]) for table in tables)
        return cls(name, keys | inference.limits_for(rows.good, fixed), files)

    @classmethod
    def for_a_house(cls, name: str, languages: Sequence[str]) -> "Declaration":
        _check_name(name)
        spoken = [*(languages or HouseSpec().languages)]
        keys = {"instructions": FOR_A_HOUSE, "follow_ups": True, "house.languages": spoken}
        return cls(name, keys, {})

    @property
    def table(self) -> str:
        lines = (f"{key} = {toml_value(value)}\n" for key, value in self.keys.items())
        return f"[agents.{self.name}]\n{''.join(lines)}"

    def write(
        self, config: Path, rows: Rows | None, write_new: Callable[[str], list[Path]]
    ) -> list[Path]:
        """Appends to the config, or has `write_new` write one with the table. Returns the files.

        It takes all back if the config then fails to load, or the agent can use none of the rows.
        """
        beside = {config.with_name(name): value for name, value in self.files.items()}
        if taken := next(filter(os.path.lexists, beside), None):
            raise Conflict(f"{taken} exists already: move it, or choose another --agent")
        with ExitStack() as undo:
            if os.path.lexists(config):
                written, size = [config], config.stat().st_size
                with config.open("a", encoding="utf-8") as file:
                    undo.callback(os.truncate, config, size)
                    file.write(f"\n{self.table}")
            else:
                for path in (written := write_new(self.table)):
                    undo.callback(path.unlink)
            for path, value in beside.items():
                with path.open("x", encoding="utf-8") as file:
                    undo.callback(path.unlink)
                    file.write(json.dumps(value, ensure_ascii=False, indent=2) + "\n")
            try:
                spec = load(config).agents[self.name]
                if rows:
                    _check_usable(spec, rows)
            except HabitError as error:
                raise HabitError(f"the agent {self.name} was not added: {error}") from None
            undo.pop_all()
        return [*written, *beside]


def _check_name(name: str) -> None:
    if not NAME.fullmatch(name):
        raise HabitError(
            f"--agent: {shorten(name)} must be 1 to 64 letters, digits, hyphens or underscores"
        )


def _check_usable(spec: AgentSpec, rows: Rows) -> None:
    """Raises HabitError, with the first row's fault, if the agent's format admits no row."""
    format, rows = ActionSpace(spec, ()).format, rows.for_output(spec.output)
    faults = rows.bad
    for found in rows.good:
        try:
            format.check(Output.of(found.row["expected"]))
            return
        except Invalid as error:
            faults[found.line] = str(error)
    raise HabitError(f"no row is usable; line {min(faults)}: {faults[min(faults)]}")
