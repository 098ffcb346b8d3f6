import json

import pytest

from habitd.daemon.agent.advisors import FixedBudget, Mentor
from habitd.daemon.config.report import MentorReport
from habitd.store.experience import HELD_OUT_SHARE, split_hash
from tests.support.driving import ask, grade, memories, practise, review
from tests.support.endpoint import saying

LAMPS = [f"switch lamp {number}" for number in range(12)]
HELD_OUT = next(text for n in range(99) if split_hash(text := f"secret {n}") < HELD_OUT_SHARE)
TIP = "Lamps are switched: say on."


async def replies(core, count, question="why?"):
    async with core.services.mentors.open("a") as mentor:
        return [await mentor.ask("Advise.", question) for _ in range(count)]


async def corrected(core, texts):
    for text in texts:
        await grade(core, (await ask(core, text))["id"], expected="on")


async def test_upstream_mentors_unless_the_owner_says_otherwise(open_core, endpoint):
    agents = {"a": {}, "own": {"upstream": {"mentor": False}}, "local": {"upstream": False}}
    async with open_core(agents=agents, upstream=endpoint.table) as core:
        models = [(one := core.services.mentors.spec(name)) and one.model for name in agents]
    assert models == ["big", None, None]
    other = endpoint.table | {"model": "wise"}
    async with open_core(agents=agents, upstream=endpoint.table, mentor=other) as core:
        models = [(one := core.services.mentors.spec(name)) and one.model for name in agents]
    assert models == ["wise", "wise", None]


async def test_it_leaves_half_of_the_days_requests_to_tasks(open_core, endpoint):
    endpoint.reply = lambda _: saying("so")
    upstream = endpoint.table | {"daily_requests": 5}
    async with open_core(upstream=upstream) as core:
        assert await replies(core, 3) == ["so", "so", None]
    async with open_core(upstream=upstream) as core:
        assert await replies(core, 1) == [None]
        assert (await ask(core, "a task"))["route"] == "upstream"
        assert (await core.status())["relayed"]["requests"]["upstream"] == 2


async def test_tokens_are_priced_and_an_outage_is_free(open_core, endpoint):
    body = json.loads(saying("so")[2]) | {"usage": {"prompt_tokens": 9, "completion_tokens": 1}}
    prices = {"daily_budget": 40, "input_price": 1e6, "output_price": 3e6}
    async with open_core(upstream=endpoint.table | prices) as core:
        endpoint.reply = lambda _: (503, {}, "")
        assert await replies(core, 3) == [None] * 3
        assert (await core.status())["problems"] == []
        endpoint.reply = lambda _: (200, {}, json.dumps(body))
        assert await replies(core, 3) == ["so", "so", None]
        assert core.services.mentors.allowance("a").money == 20 - 24


async def test_the_trainer_gets_what_is_left_and_is_charged_for_it(open_core, endpoint):
    endpoint.reply = lambda _: saying("so")
    async with open_core(upstream=endpoint.table | {"daily_requests": 6}) as core:
        mentors = core.services.mentors
        await replies(core, 1)
        async with Mentor.open(mentors.spec("a"), FixedBudget(mentors.allowance("a"))) as mentor:
            assert [await mentor.ask("Judge.", "a step") for _ in range(3)] == ["so", "so", None]
        mentors.charge("a", MentorReport.model_validate_json(mentor.report().model_dump_json()))
        assert await replies(core, 1) == [None]


async def test_secrets_are_redacted_both_ways(open_core, endpoint):
    endpoint.reply = lambda _: saying("try 4111 1111 1111 1111")
    async with open_core(upstream=endpoint.table, redact=True) as core:
        [reply] = await replies(core, 1, "a row has the card 4111 1111 1111 1111")
    assert "a row has" in str(endpoint.heard) and "4111" not in f"{endpoint.heard}{reply}"


@pytest.mark.parametrize(("steps", "explores"), [(1, False), (3, True)])
async def test_upstream_explores_a_database_only_if_tasks_show_it_rows(
    open_core, endpoint, shop, steps, explores
):
    endpoint.reply = lambda _: (503, {}, "")
    agents = {"a": {"output": "sql", "database": shop, "max_steps": steps}}
    async with open_core(agents=agents, upstream=endpoint.table) as core:
        assert (await practise(core)).tasks.invented > 0
    assert bool(endpoint.heard) == explores


async def test_its_tip_is_shown_once_replays_have_proved_it(open_core, models, endpoint):
    endpoint.reply = lambda _: saying(TIP)
    models.policy.script = lambda prompt: ["on" if TIP in prompt else "off"]
    async with open_core(mentor=endpoint.table) as core:
        await corrected(core, [*LAMPS, HELD_OUT])
        await review(core, replays=0)
        assert TIP in [tip["text"] for tip in await memories(core, "tip")]
        recall = await core.agents["a"].recall("switch lamp", await core.agents["a"].in_service())
        assert all(one.note.is_guess for one in recall.offers) and not recall.proven
        await review(core, replays=12)
        await ask(core, "switch lamp now")
        assert TIP in models.policy.last_prompt
    assert len(endpoint.heard) == 3 and "secret" not in str(endpoint.heard)
