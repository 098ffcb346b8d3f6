"""The five forms of output."""

from habitd.daemon.agent.forms.database import Database
from habitd.daemon.agent.forms.form import Form, Invalid
from habitd.daemon.agent.forms.json_value import JsonForm, read_json
from habitd.daemon.agent.forms.label import LabelForm
from habitd.daemon.agent.forms.speech import Speech
from habitd.daemon.agent.forms.sql import SqlForm
from habitd.daemon.agent.forms.tool_call import ToolCallForm
from habitd.daemon.agent.spec import AgentSpec

__all__ = ["Form", "Invalid", "form_for"]


def form_for(spec: AgentSpec, database: Database | None, reserved: str) -> Form:
    """No free text may start with what is `reserved`."""
    match spec.output:
        case "text":
            return Form(reserved) if reserved else Speech()
        case "label":
            return LabelForm(spec.labels)
        case "json":
            return JsonForm(read_json(path) if (path := spec.json_schema) else {}, str(path))
        case "tool_call":
            assert spec.tools
            return ToolCallForm.of(read_json(spec.tools), str(spec.tools))
        case "sql":
            return SqlForm(database)
