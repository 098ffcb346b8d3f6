"""Between an agent's answers and an environment's calls.

A query or a tool call is itself the one call. Any other agent makes its calls, and then reports.
"""

from habitd.daemon.agent.practice.environment import WON
from habitd.daemon.agent.practice.sandbox import Trace
from habitd.daemon.agent.repertoire import call_of
from habitd.daemon.agent.spec import AgentSpec
from habitd.daemon.agent.text import abridged
from habitd.daemon.agent.tools import QUERY
from habitd.store.events import Answer, Call, Step
from habitd.store.experience import Memory

DONE = "Done."
REPORTED = 200  # characters of the last result


def most_calls(spec: AgentSpec) -> int:
    return spec.max_steps - 1 if spec.output == "text" else 1


def as_call(spec: AgentSpec, answer: Answer) -> Call | None:
    if spec.output == "sql" and isinstance(answer, str):
        return Call(tool=QUERY, arguments={"sql": answer})
    if spec.output == "tool_call" and isinstance(answer, dict):
        return call_of(answer)
    return None


def calls_of(spec: AgentSpec, memory: Memory) -> list[Call]:
    call = as_call(spec, memory.answer)
    return [call] if call else [step.call for step in memory.calls]


def solution(spec: AgentSpec, trace: Trace) -> tuple[Answer, tuple[Step, ...]]:
    """The answer, and the steps before it."""
    last = trace.steps[-1]
    if spec.output == "sql":
        return last.call.arguments.get("sql"), ()
    if spec.output == "tool_call":
        return {"name": last.call.tool, "arguments": last.call.arguments}, ()
    report = "" if WON in trace.goal else abridged(last.result or "", REPORTED)
    return report.strip() or DONE, trace.steps
