"""Makes up calls where an environment lists no options, and words a request for them."""

import random
import re
from collections.abc import Iterable, Iterator, Sequence

from pydantic import JsonValue

from habitd.daemon.learning.practice.values import Argument, Values
from habitd.daemon.outputs.tool import Signature, Tool, usable
from habitd.daemon.text import as_text, to_json, unslug
from habitd.daemon.tools.environment import Option
from habitd.daemon.tools.sandbox import Trace
from habitd.store.records import Call, Step, ToolSpec

FRAMES = ("{}", "Please {}.", "Could you {}?", "I need you to {}.")
LONGEST_DESCRIPTION = 80  # characters of one that may stand for its tool in a request
UNSAID = 0.6  # the chance that a request leaves out a look-up that only supplies a later call


class CallSampler:
    def __init__(
        self, tools: Sequence[ToolSpec], verified: Iterable[Call], rng: random.Random
    ) -> None:
        self._tools, self._rng = usable(tools), rng
        self.values = Values(verified, rng)

    def options(self, earlier: Sequence[Step] = ()) -> list[Option]:
        """A call for each signature of each tool, if it has values."""
        tools = self._tools.values()
        made = (self._call(tool, one, earlier) for tool in tools for one in tool.signatures)
        return [Option(call=call, wording=unslug(call.tool)) for call in made if call]

    def lacking(self) -> Iterator[Argument]:
        """The required arguments for which it has no values."""
        for tool in self._tools.values():
            for name in dict.fromkeys(n for one in tool.signatures for n in one.required):
                argument = Argument.of(name, tool.parameters[name])
                if self.values.lacks(argument := argument.item or argument):
                    yield argument

    def is_closed(self, call: Call) -> bool:
        """Whether each of its arguments is one of a few choices."""
        return all((one.item or one).choices for one in self._arguments(call))

    def kind(self, call: Call) -> str:
        """Its tool, with the value of each required argument that has an `enum`."""
        required = self._tools[call.tool].signatures[0].required
        chosen = (one.name for one in self._arguments(call) if "enum" in one.schema)
        return to_json([call.tool, *(call.arguments[name] for name in chosen if name in required)])

    def carried(self, call: Call, earlier: Sequence[Step]) -> dict[str, tuple[int, str]]:
        """For each argument that an earlier result supplied: the place of its step, and its key."""
        return {
            argument.name: (place, found.key)
            for argument in self._arguments(call)
            for place, step in enumerate(earlier)
            for found in argument.given_by(step)
            if found.value == call.arguments[argument.name]
        }

    def request(self, trace: Trace, prepared: int = 0) -> str:
        """Words the trace's calls, but for the first that only `prepared` for the rest.

        A value that a result supplied is not spelt out, so the agent must learn to carry it over.
        """
        clauses: dict[int, str] = {}
        for place, call in [*enumerate(trace.calls)][prepared:]:
            said = {
                one.name: _phrase(one, call.arguments[one.name]) for one in self._arguments(call)
            }
            for name, (source, key) in self.carried(call, trace.steps[:place]).items():
                only_looked = trace.states[source] <= trace.states[source + 1]
                unsaid = only_looked and _stand_in(name, key, trace.calls[source], call)
                said[name] = f"that {unslug(key)}"
                if unsaid and (source not in clauses or self._rng.random() < UNSAID):
                    said[name] = unsaid
                    clauses.pop(source, None)
            head = self._rng.choice(_heads(self._tools[call.tool]))
            clauses[place] = f"{head} for {' and '.join(said.values())}" if said else head
        return self._rng.choice(FRAMES).format(", then ".join(clauses.values()))

    def _arguments(self, call: Call) -> list[Argument]:
        parameters = self._tools[call.tool].parameters
        return [Argument.of(name, parameters.get(name)) for name in call.arguments]

    def _call(self, tool: Tool, signature: Signature, earlier: Sequence[Step]) -> Call | None:
        declared = {name: Argument.of(name, part) for name, part in signature.parameters.items()}
        optional = [
            name
            for name, one in declared.items()
            if name not in signature.required and (self.values.stated(one) or one.type != "string")
        ]
        some = self._rng.sample(optional, self._rng.randint(0, min(len(optional), 1)))
        drawn = {
            name: self.values.draw(declared[name], earlier) for name in (*signature.required, *some)
        }
        if any(drawn[name] is None for name in signature.required):
            return None
        return Call(tool=tool.name, arguments={n: v for n, v in drawn.items() if v is not None})


def _heads(tool: Tool) -> list[str]:
    """The ways to ask for a tool: by its name, and by its description as a command."""
    sentence = re.split(r"\.(?:\s|$)|\n", tool.description.strip(), maxsplit=1)[0]
    verb, _, rest = sentence.partition(" ")
    verb = re.sub(r"(?:(?<=ss|ch|sh)es|(?<!s)s)$", "", verb.lower())
    described = rest and len(sentence) <= LONGEST_DESCRIPTION
    return [unslug(tool.name), *([f"{verb} {rest}"] if described else [])]


def _phrase(argument: Argument, value: JsonValue) -> str:
    name = unslug(argument.name)
    if isinstance(value, bool):
        return name if value else f"no {name}"
    if isinstance(value, list):
        whole = argument.item and value == argument.item.choices
        return f"every {name}" if whole else f"{name} {', '.join(map(as_text, value))}"
    return f"{name} {as_text(value)}"


def _stand_in(argument: str, key: str, look_up: Call, call: Call) -> str | None:
    """How a person who does not mention the look-up would name the value that it gave."""
    match [value for value in look_up.arguments.values() if value not in call.arguments.values()]:
        case []:
            return f"the current {unslug(key)}"
        case [str(name)] if isinstance(call.arguments[argument], str):
            return name
    return None
