import json
import random

import pytest

from habitd.daemon.learning.practice.advice import suggest_values
from habitd.daemon.learning.practice.calls import CallSampler
from habitd.daemon.learning.practice.exploring import Explorer
from habitd.daemon.learning.practice.values import Argument, Values
from habitd.daemon.tools.sandbox import Sandbox
from habitd.environments import Call, Observation, Profile, ToolSpec
from habitd.store.records import Step


def tool(name, description="", /, **properties):
    schema = {"properties": properties, "required": [*properties]}
    return ToolSpec(name=name, description=description, parameters=schema)


TEXT = {"type": "string"}
TOOLS = (
    tool("find_reader", "Finds a reader's card.", name=TEXT | {"description": "A first name"}),
    tool("renew_loans", card=TEXT),
    tool("unlock_door"),
    tool("open_door"),
)


class Library:
    async def describe(self):
        return Profile(text="A library.", tools=TOOLS)

    async def reset(self, world):
        self.facts = {"locked"}
        return Observation()

    async def step(self, call):
        cards, said = {"Ann": "A1", "Bo": "B2"}, [*call.arguments.values(), None][0]
        if call.tool == "open_door" and "locked" in self.facts:
            return Observation(text="Unlock the door first.", failed=True)
        if said and said not in (cards if call.tool == "find_reader" else cards.values()):
            return Observation(text="There is no such one.", failed=True)
        self.facts -= {"locked"} if call.tool == "unlock_door" else set()
        self.facts.add(call.model_dump_json())
        return Observation(text=json.dumps({"card": cards[said]} if said in cards else {}))

    async def check(self):
        return self.facts


class Advisor:
    def __init__(self):
        self.asked = []

    async def ask(self, brief, question):
        self.asked.append(question)
        return "'Ann', Bo, Cy." if "first name" in question else "I cannot say"


@pytest.fixture
async def drafts():
    """Each request, with the tools and arguments of its solution."""
    rng, library = random.Random(0), Library()
    sampler, sandbox = CallSampler(TOOLS, [], rng), Sandbox("a", library, await library.describe())
    await suggest_values(Advisor(), sampler)
    tasks = Explorer(sandbox, sampler, lambda _: True, 4, 2, rng).free_tasks(["main"])
    made = filter(None, [await anext(tasks) for _ in range(400)])
    return {one.input: [(c.tool, *c.arguments.values()) for c in one.calls] for one in made}


def solutions(drafts, words):
    return {tuple(calls) for request, calls in drafts.items() if words in request}


async def test_a_value_from_a_result_is_not_spelt_out_and_its_look_up_may_go_unsaid(drafts):
    chain = (("find_reader", "Ann"), ("renew_loans", "A1"))
    assert solutions(drafts, "name Ann, then renew loans for that card") == {chain}
    assert solutions(drafts, "renew loans for Ann") == {chain}


async def test_what_an_error_demands_first_is_in_the_solution_and_not_in_the_request(drafts):
    unasked = {tuple(calls) for request, calls in drafts.items() if "unlock" not in request}
    assert (("unlock_door",), ("open_door",)) in unasked


async def test_a_tool_is_asked_for_by_its_name_and_by_its_description(drafts):
    assert solutions(drafts, "find reader for name Bo") and solutions(
        drafts, "find a reader's card"
    )
    assert not solutions(drafts, "Cy")


async def test_a_model_is_asked_only_for_values_that_nothing_else_gives():
    advisor, sampler = Advisor(), CallSampler(TOOLS, [], random.Random(0))
    sampler.values.observe(Step(call=Call(tool="x", arguments={}), result='{"cards": ["C3"]}'))
    await suggest_values(advisor, sampler)
    assert advisor.asked == ["Four examples of: A first name"]


@pytest.mark.parametrize(
    ("schema", "values"),
    [
        ({"type": "string", "description": "The side (Buy/Sell)."}, {"Buy", "Sell"}),
        ({"type": "string", "description": "A sector, e.g. 'Tech'"}, {"Tech"}),
        ({"type": "number", "description": "Between: between 0 (off) and 1 (on)"}, {0, 0.5, 1}),
        ({"type": "integer", "minimum": 1, "maximum": 4}, {1, 2, 4}),
        ({"type": "boolean"}, {True, False}),
        ({"type": "object"}, {None}),
        ({"type": "array", "items": True}, {None}),
        (True, {None}),
    ],
)
def test_a_schema_gives_values(schema, values):
    source, argument = Values([], random.Random(0)), Argument.of("it", schema)
    assert {source.draw(argument) for _ in range(40)} == values
