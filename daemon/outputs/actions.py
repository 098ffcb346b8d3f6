"""All that an agent can output: an answer in its format, or a call to one of its tools."""

from collections.abc import Collection, Sequence

from habitd.daemon.config.agent import SQLITE, AgentSpec
from habitd.daemon.outputs.base import CALL, HOW_TO_CALL, Invalid, OutputFormat, literal
from habitd.daemon.outputs.json import JsonFormat
from habitd.daemon.outputs.label import LabelFormat
from habitd.daemon.outputs.sql import QUERY, Database, SqlFormat
from habitd.daemon.outputs.sql_guided import GuidedSqlFormat
from habitd.daemon.outputs.text import TextFormat
from habitd.daemon.outputs.tool import usable
from habitd.daemon.outputs.tool_calls import ToolCallFormat, call_of
from habitd.daemon.text import read_json
from habitd.store.experience import Memory
from habitd.store.notes import Note
from habitd.store.outputs import Calls
from habitd.store.records import Call, ToolSpec
from habitd.store.wording import has_phrase


class ActionSpace:
    def __init__(self, spec: AgentSpec, tools: Sequence[ToolSpec]) -> None:
        self.tools = tuple(tools)
        self.database = Database(spec.database) if spec.database else None
        self.queries = any(name.partition(".")[0] == SQLITE for name in spec.toolboxes)
        self.runs_queries = self.queries and spec.output == "sql"
        """Whether an answer is run as a query, so that the model can be told of a failure."""
        self.acts = any(not tool.safe for tool in tools)
        listed = [tool for tool in tools if not (self.runs_queries and tool.name == QUERY)]
        self.calls = tool_format(listed) if usable(listed) else None
        self.format = _format_for(spec, self.database, reserved=CALL if self.calls else "")
        self._tables = self.database.tables() if self.database else {}
        self._revision: int | None = None

    def refresh(self) -> bool:
        """Rereads the database's tables. Returns whether they changed."""
        if not self.database or (revision := self.database.revision()) == self._revision:
            return False
        before, self._tables = self._tables, self.database.tables(patience=0)
        self._revision = revision
        return self._tables != before

    def brief(self) -> str:
        lines = [f"{table}({', '.join(columns)})" for table, columns in self._tables.items()]
        if self.calls:
            lines += [HOW_TO_CALL, self.calls.menu()]
        return "\n".join(lines)

    def names(self) -> set[str]:
        """The tables, columns, labels and tools. A note that names a missing one is stale."""
        columns = (name for table, names in self._tables.items() for name in (table, *names))
        return {*columns, *self.format.descriptions(), *(tool.name for tool in self.tools)}

    def mentioned(self, text: str) -> tuple[str, ...]:
        return tuple(sorted(name for name in self.names() if has_phrase(text, name)))

    def grammar(self, notes: Sequence[Note]) -> str:
        """Lark rules that define `call`. Learnt tools can be called if their notes are in view."""
        rules = self.callable(notes).rules("tool")
        return f"call: {literal(CALL)} tool\n{rules}"

    def read_call(self, text: str, notes: Sequence[Note]) -> Call:
        format = self.callable(notes)
        return call_of(format.check(format.read(text.removeprefix(CALL))))

    def check(self, memory: Memory) -> None:
        """Raises Invalid if the memory names a label, tool or column that is gone."""
        self.format.check(memory.answer)
        self.check_calls([step.call for step in memory.calls])

    def check_calls(self, calls: Sequence[Call]) -> None:
        for call in calls:
            if not self.calls:
                raise Invalid(f"it calls {call.tool}, and the agent may call nothing")
            self.calls.check(Calls((call,)))
            if self.database and self.is_query(call):
                self.database.compile(str(call.arguments["sql"]))

    def is_query(self, call: Call) -> bool:
        return self.queries and call.tool == QUERY

    def callable(self, notes: Sequence[Note]) -> ToolCallFormat:
        assert self.calls
        learnt = [_learnt_tool(n.id, n.noted.routine.parameters) for n in notes if n.noted.routine]
        return self.calls.joined(tool_format(learnt)) if learnt else self.calls


def tool_format(tools: Sequence[ToolSpec]) -> ToolCallFormat:
    return ToolCallFormat(usable(tools))


def _learnt_tool(id: str, parameters: Collection[str]) -> ToolSpec:
    properties = {name: {"type": "string"} for name in parameters}
    return ToolSpec(name=id, parameters={"properties": properties, "required": list(parameters)})


def _format_for(spec: AgentSpec, database: Database | None, reserved: str) -> OutputFormat:
    """Free text may not start with `reserved`, which opens a call."""
    match spec.output:
        case "text":
            return OutputFormat(reserved) if reserved else TextFormat()
        case "label":
            return LabelFormat(spec.labels)
        case "json":
            return JsonFormat(read_json(path) if (path := spec.json_schema) else {}, str(path))
        case "tool_call":
            assert spec.tools
            return ToolCallFormat.of(read_json(spec.tools), str(spec.tools))
        case "sql":
            return GuidedSqlFormat(database) if database else SqlFormat(None)
