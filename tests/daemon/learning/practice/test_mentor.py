import json
import time

import pytest

from habitd.daemon.agent.advisors import Mentor
from habitd.daemon.config.network import MentorSpec
from habitd.store.errors import HabitError
from habitd.store.experience import HELD_OUT_SHARE, split_hash
from tests.support.driving import invented, memories, practise, teach
from tests.support.endpoint import saying


@pytest.mark.parametrize(
    ("reply", "problem"),
    [
        (lambda: time.sleep(2.5), "no answer within"),
        (lambda: (429, {}, ""), "HTTP 429"),
        (lambda: (307, {"location": "/elsewhere"}, ""), "HTTP 307"),
        (lambda: (200, {}, "<html>"), "no chat completion"),
        (lambda: (200, {}, '{"choices": []}'), "no chat completion"),
        (lambda: (200, {}, " " * 2_000_000), "past the limit"),
        (lambda: saying(None), "empty"),
        (lambda: saying("<think>hm</think>"), "empty"),
        (lambda: saying("good", "length"), "cut off"),
        (lambda: saying("good, or perhaps bad"), "none of"),
    ],
)
async def test_a_failure_costs_only_that_round(endpoint, reply, problem):
    async with Mentor.open(MentorSpec(**endpoint.table, timeout=2)) as mentor:
        endpoint.reply = lambda _: reply()
        assert await mentor.ask("Judge.", "a step", ("good", "bad")) is None
        assert problem in mentor.report().problem
        endpoint.reply = lambda _: saying("<think>bad?</think>\n```text\n**Good.**\n```")
        assert await mentor.ask("Judge.", "a step", ("good", "bad")) == "good"


async def test_a_pause_that_is_asked_for_is_kept_and_the_key_comes_from_its_file(
    endpoint, tmp_path
):
    spec = MentorSpec(**endpoint.table, key_file=tmp_path / "key")
    with pytest.raises(HabitError, match=r"cannot read mentor\.key_file"):
        async with Mentor.open(spec):
            pass
    spec.key_file.write_text("s3cret\r\n", encoding="utf-16")
    endpoint.reply = lambda _: (429, {"retry-after": "60"}, "")
    async with Mentor.open(spec) as mentor:
        assert [await mentor.ask("", ""), await mentor.ask("", "")] == [None, None]
    assert [heard[:2] for heard in endpoint.heard] == [("/v1/chat/completions", "Bearer s3cret")]


async def test_it_explores_judges_and_writes_and_sees_nothing_held_out(open_core, shop, endpoint):
    queries = iter(["SELECT nope", "SELECT item FROM stock WHERE amount < 6", "SELECT 1"])

    def reply(asked):
        brief, question = (message["content"] for message in asked["messages"])
        if "You explore" in brief:
            return saying(json.dumps({"name": "query", "arguments": {"sql": next(queries, "")}}))
        if "one request" in brief:
            return saying("what is running low?" if "< 6" in question else "who am I?")
        if "advice" in brief:
            return saying("Compare amount with a number.")
        return saying("yes" if "running low" in question else "no")

    endpoint.reply = reply
    secret = next(text for n in range(99) if split_hash(text := f"secret {n}") < HELD_OUT_SHARE)
    agents = {"a": {"output": "sql", "database": shop}}
    async with open_core(agents=agents, mentor=endpoint.table) as core:
        await teach(core, {secret: "SELECT 42"})
        report = (await practise(core)).tasks
        tasks = await invented(core)
        assert [t for t, one in tasks.items() if one["invented"] == "mentor"] == [
            "what is running low?"
        ]
        assert {tip["text"] for tip in await memories(core, "tip")} == {
            "Compare amount with a number."
        }
    assert report.ways["explored"] and report.mentor.asked == len(endpoint.heard)
    assert "secret" not in str(endpoint.heard)


async def test_practice_goes_on_without_a_mentor_that_is_down(open_core, shop, endpoint):
    endpoint.reply = lambda _: (503, {}, "")
    agents = {"a": {"output": "sql", "database": shop}}
    async with open_core(agents=agents, mentor=endpoint.table) as core:
        report = (await practise(core)).tasks
    assert report.invented > 0 and report.mentor.failed == report.mentor.asked
