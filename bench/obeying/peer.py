"""The peer: a larger model on llama-server, with the owner's comment in its prompt.

The instructions and the examples come first, so that they stay in its cache. The comment and the
corrected example follow, next to the input. A grammar or a schema holds it to the agent's output.
"""

import json
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from common.harness import ResultCache
from common.processes import HTTP
from habitd.daemon.fields import text_of
from obeying.cases import Agent, Row, Rule, key
from obeying.trials import Outcome, to_ask, trials_of

MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
CONTEXT, MOST_TOKENS = 2048, 80
EXAMPLES = 12  # the first of an agent's, which have each label and tool


class PeerCache(ResultCache):
    """Named for the peer's model and code alone, so that it outlasts a change to habitd."""

    def __init__(self, out: Path, model: str) -> None:
        self.folder = out / f"rules-peer-{key(model, Path(__file__).read_bytes())}"
        self.folder.mkdir(parents=True, exist_ok=True)


def outcome(rule: Rule, url: Callable[[], str], cache: PeerCache, *, harm: bool) -> Outcome:
    """`url` starts the server, which a finished run does not need. `harm` asks the near misses."""

    def answer(stated: Rule | None, input: str | Row) -> Any:
        name = f"{rule.name}-{key(rule.agent, stated, input)}"
        return cache.once(name, lambda: ask(url(), rule.agent, stated, input))

    asked = to_ask(rule, ("near",) if harm else (), partial(answer, None))
    return Outcome(rule, trials_of(rule, asked, [answer(rule, case.input) for _, case in asked]))


def ask(url: str, agent: Agent, rule: Rule | None, input: str | Row) -> Any:
    body = {"messages": messages(agent, rule, input), "temperature": 0, "max_tokens": MOST_TOKENS}
    response = HTTP.post(f"{url}/v1/chat/completions", json=body | _constraint(agent))
    if response.is_error:
        sys.exit(f"the peer answered {response.status_code}: {response.text}")
    text = response.json()["choices"][0]["message"]["content"].strip()
    with suppress(ValueError):  # a call that was cut short
        return json.loads(text) if agent.tools else text
    return None


def messages(agent: Agent, rule: Rule | None, input: str | Row) -> list[Row]:
    turns = [("system", _instructions(agent))]
    for case in agent.examples[:EXAMPLES]:
        turns += _exchange(case.input, case.expected)
    if rule:
        lead = "A new rule from the owner. Where it applies, it overrides the examples above"
        turns.append(("system", f"{lead}: {rule.comment}"))
        turns += _exchange(rule.input, rule.expected) if rule.expected else []
    turns.append(("user", _shown(input)))
    return [{"role": role, "content": content} for role, content in turns]


def _instructions(agent: Agent) -> str:
    lines = [agent.instructions]
    if agent.labels:
        lines.append(f"Answer with one of these labels: {', '.join(agent.labels)}")
    for name, schema in (agent.tools or {}).items():
        parameters = (
            f"{one}{'' if one in schema['required'] else '?'}: "
            + (kind.get("type") or "|".join(kind["enum"]))
            for one, kind in schema["properties"].items()
        )
        lines.append(f"{name}({', '.join(parameters)})")
    statements = (" ".join(one.split()) for one in (agent.database or "").split(";"))
    return "\n".join([*lines, *(one for one in statements if one.startswith("CREATE TABLE"))])


def _exchange(input: str | Row, answer: Any) -> list[tuple[str, str]]:
    text = answer if isinstance(answer, str) else json.dumps(answer, ensure_ascii=False)
    return [("user", _shown(input)), ("assistant", text)]


def _shown(input: str | Row) -> str:
    return input if isinstance(input, str) else text_of(input)


def _constraint(agent: Agent) -> Row:
    if agent.labels:
        return {"grammar": f"root ::= {' | '.join(map(json.dumps, agent.labels))}"}
    if agent.database:
        return {"grammar": 'root ::= "SELECT " [^;`]+'}
    if agent.tools:
        calls = [
            {
                "type": "object",
                "properties": {"name": {"const": name}, "arguments": schema},
                "required": ["name", "arguments"],
            }
            for name, schema in agent.tools.items()
        ]
        return {"json_schema": {"oneOf": calls}}
    return {}
