"""The five forms of output."""

from habitd.daemon.agent.forms.form import Form, Invalid
from habitd.daemon.agent.forms.json_value import JsonForm
from habitd.daemon.agent.forms.label import LabelForm
from habitd.daemon.agent.forms.sql import SqlForm
from habitd.daemon.agent.forms.tool_call import ToolCallForm
from habitd.daemon.agent.spec import AgentSpec

__all__ = ["Form", "Invalid", "form_for"]


def form_for(spec: AgentSpec) -> Form:
    match spec.output:
        case "text":
            return Form()
        case "label":
            return LabelForm(spec.labels)
        case "json":
            return JsonForm(spec.json_schema)
        case "tool_call":
            assert spec.tools
            return ToolCallForm(spec.tools)
        case "sql":
            return SqlForm(spec.database)
