"""The router, mostly on toy routes."""

from dataclasses import dataclass, replace

import pytest

from habitd.daemon.agent.confidence import FEATURES
from habitd.daemon.agent.prompt import Prompter
from habitd.daemon.agent.router import Deployment, answer
from habitd.daemon.agent.routes import AfterToolResults, Outcome, Query
from habitd.daemon.config.agent import AgentSpec
from habitd.daemon.memory.recall import Recall
from habitd.daemon.models.base import StopReason, Usage
from habitd.daemon.models.local import LocalPolicy
from habitd.daemon.models.template import ChatTemplate
from habitd.daemon.tools.executor import ToolExecutor
from habitd.daemon.tools.registry import AgentTools
from habitd.daemon.tools.sqlite import SqliteToolbox
from habitd.store.events import ConfidenceFitted, ThresholdsFitted
from habitd.store.experience import Lesson
from habitd.store.outputs import Json, Text
from habitd.store.records import Call, Step
from tests.support.scripted import Bytes, Model

INVALID = Outcome(stop=StopReason.INVALID, error="no valid answer")


@dataclass
class Toy:
    name: str
    outcome: Outcome | None
    saw: list | None = None  # the declined outcomes when it was asked

    @property
    def needs_threshold(self):
        return self.name in ("voted", "brief")

    async def propose(self, context):
        self.saw = [*context.declined]
        return self.outcome


def says(text, score=1.0, **fields):
    return Outcome(output=Text(text), score=score, **fields)


def thresholds(**fields):
    return ThresholdsFitted(agent="a", setup="s", adapter=None, saw=0, **fields)


def query_of(spec, toolbox):
    prompter = Prompter("a", spec, ChatTemplate(Bytes()), toolbox.tools)
    return Query(prompter=prompter, recall=Recall.of_nothing("hi"), executor=ToolExecutor(toolbox))


async def through(*routes, query=None, **deployment):
    query = query or query_of(AgentSpec(), AgentTools())
    return await answer(query, Deployment(routes=routes, **deployment), policy=None)


@pytest.fixture
def sql_query(shop):
    spec = AgentSpec(output="sql", database=shop, max_steps=3, execute=["sqlite"])
    return query_of(spec, SqliteToolbox(shop))


async def test_the_first_route_with_an_answer_gives_it_and_later_ones_are_not_asked():
    routes = Toy("remembered", None), Toy("tool", says("a", 0.1)), Toy("full", says("b"))
    outcome = await through(*routes)
    assert (outcome.route, outcome.output) == ("tool", Text("a"))
    assert [route.saw for route in routes] == [[], [], None]


@pytest.mark.parametrize(
    ("agreement", "confidence", "route"),
    [(0.5, 0.1, "voted"), (0.51, 0.7, "brief"), (0.51, 0.71, "full"), (0.0, None, "voted")],
)
async def test_each_shortcut_must_reach_its_own_threshold(agreement, confidence, route):
    routes = Toy("voted", says("a", 0.5)), Toy("brief", says("b", 0.7)), Toy("full", says("c", 0))
    fitted = thresholds(agreement=agreement, confidence=confidence)
    assert (await through(*routes, thresholds=fitted)).route == route


@pytest.mark.parametrize("fitted", [None, thresholds(confidence=0.1)])
async def test_a_shortcut_without_a_threshold_is_not_asked(fitted):
    shortcut = Toy("voted", says("a"))
    assert (await through(shortcut, Toy("full", says("b")), thresholds=fitted)).route == "full"
    assert shortcut.saw is None


@pytest.mark.parametrize("fitted", [None, thresholds(agreement=0.9)])
async def test_the_last_route_answers_whatever_its_score(fitted):
    assert (await through(Toy("voted", says("a", 0.1)), thresholds=fitted)).output == Text("a")


async def test_a_failure_is_the_outcome_only_if_it_is_the_last_routes():
    first, fitted = Toy("brief", replace(INVALID, error="early")), thresholds(confidence=0.0)
    assert await through(first, Toy("full", INVALID), thresholds=fitted) == INVALID


async def test_it_fails_if_the_last_route_passes():
    outcome = await through(Toy("tool", None), Toy("full", None))
    assert (outcome.stop, outcome.output) == (StopReason.FAILED, None)
    assert outcome.error


async def test_a_falsy_json_value_is_an_answer():
    outcome = await through(Toy("tool", Outcome(output=Json(False))), Toy("full", says("b")))
    assert outcome.output == Json(False)


async def test_a_declined_answer_is_shown_to_later_routes_and_its_usage_counts():
    brief = Toy("brief", says("a", 0.2, usage=Usage(10, 1)))
    full = Toy("full", says("b", usage=Usage(200, 3)))
    outcome = await through(brief, full, thresholds=thresholds(confidence=0.9))
    assert (outcome.output, outcome.usage) == (Text("b"), Usage(210, 4))
    assert [(one.route, one.output) for one in full.saw] == [("brief", Text("a"))]


@pytest.mark.parametrize(
    ("sql", "route"),
    [
        ("SELECT item FROM stock", "tool"),
        ("SELECT price FROM stock", "full"),
        ("SELECT item FROM stock WHERE amount < 0", "full"),
    ],
)
async def test_a_query_that_fails_or_finds_nothing_is_passed_over(sql_query, sql, route):
    outcome = await through(Toy("tool", says(sql)), Toy("full", says("SELECT 1")), query=sql_query)
    assert outcome.route == route
    [step] = sql_query.executor.steps
    assert (step.call.arguments, step.trial, step.failed) == ({"sql": sql}, True, route == "full")


async def test_the_owners_own_query_is_not_tried(sql_query):
    taught = Toy("remembered", says("SELECT item FROM stock WHERE amount < 0"))
    assert (await through(taught, Toy("full", INVALID), query=sql_query)).route == "remembered"
    assert sql_query.executor.steps == []


async def test_confidence_is_the_score_until_it_is_fitted_and_for_a_verified_answer():
    weights = (0.0,) * FEATURES
    even = ConfidenceFitted(agent="a", setup="s", adapter=None, held_out=20, weights=weights)
    assert (await through(Toy("full", says("a", 0.123456)))).confidence == 0.1235
    assert (await through(Toy("full", says("a", 0.9)), confidence=even)).confidence == 0.5
    assert (await through(Toy("remembered", says("a")), confidence=even)).confidence == 1
    assert (await through(Toy("full", INVALID), confidence=even)).confidence == 0


async def test_a_rejected_first_answer_may_follow_a_tools_result():
    model, query = Model(), query_of(AgentSpec(), AgentTools())
    model.says = ["Done."]
    query = replace(query, recall=replace(query.recall, lesson=Lesson(None, (Text("Done."),))))
    route = AfterToolResults((Step(call=Call(tool="go", arguments={}), result="ok"),))
    policy = LocalPolicy(model, ChatTemplate(Bytes()))
    assert (await answer(query, Deployment(routes=(route,)), policy)).output == Text("Done.")
