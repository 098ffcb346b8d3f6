"""What the owner sees of an upstream: on the page, in a real Chromium, and in the metrics."""

import pytest
from playwright.async_api import expect
from prometheus_client.parser import text_string_to_metric_families

from habitd.store.events import Answered, Asked, Audited, Compared, Routed
from habitd.store.outputs import Text
from tests.daemon.server.web.test_page import LOWEST_CONTRAST, PHONE, ROWS, go, press
from tests.support.driving import ask, grade
from tests.support.endpoint import listening, saying


@pytest.fixture
def upstream():
    with listening() as server:
        server.reply = lambda _: saying("billing")
        yield server


async def route(core, way, count, seconds=2.0):
    """Logs requests. One that reaches upstream takes 100 tokens, and costs 0.01."""
    paid = way in ("upstream", "audit")
    usage = {"prompt_tokens": 90 * paid, "output_tokens": 10 * paid, "cost": 0.01 * paid}
    event = Routed(agent="a", upstream="u", way=way, prompt="", seconds=seconds, **usage)
    await core.log.append(*[event] * count)


async def audit(core, *losses):
    facts = {"agent": "a", "setup": "s", "score": 0.9, "weight": 1, "audit": True}
    await core.log.append(*(Compared(loss=loss, **facts) for loss in losses))
    await route(core, "audit", len(losses))


async def answered(core, id, text, output, **facts):
    said = Answered(agent="a", id=id, output=Text(output), **facts)
    await core.log.append(Asked(agent="a", id=id, input=text), said)


def figure(card, name):
    return card.locator(".figure").filter(has_text=name).locator("b")


async def test_a_new_card_shows_no_error_rate_and_no_money(daemon, opened, upstream):
    sections = {"upstream": upstream.table, "agents": {"a": {}, "b": {"upstream": False}}}
    async with daemon(**sections) as (core, _), opened(core) as page:
        card = page.locator("#upstream")
        await expect(card).to_contain_text("No request yet")
        await ask(core, "I was charged twice")
        await expect(figure(card, "Answered locally")).to_have_text("0%")
        await expect(card).to_contain_text("No local answer is audited yet. Your bound is 5%.")
        await expect(figure(card, "Money saved")).to_have_count(0)
        await go(page, "b")
        await expect(page.locator("#view")).to_contain_text("The job of b")
        await expect(card).to_be_hidden()


async def test_the_card_claims_no_more_than_the_audits_show(daemon, opened, upstream):
    async with daemon(upstream=upstream.table) as (core, _):
        await route(core, "upstream", 100)
        await route(core, "local", 4, seconds=3)
        await audit(core, 0, 0, 0, 1)
        async with opened(core) as page:
            card = page.locator("#upstream")
            await expect(card).to_contain_text("1 of 4 audits differed from upstream: too few")
            await expect(figure(card, "Audited error")).to_have_text("\N{EN DASH}")
            await expect(figure(card, "Time saved")).to_have_text("-4 sec")

            await route(core, "local", 396, seconds=0)
            await audit(core, 1, *[0] * 75)
            await expect(figure(card, "Audited error")).to_have_text("2.5%")
            await expect(figure(card, "Answered locally")).to_have_text("80%")
            await expect(figure(card, "Time saved")).to_have_text("13.1 min")
            await expect(figure(card, "Tokens saved")).to_have_text("32,000")
            await expect(figure(card, "Money saved")).to_have_text("3.20")
            await expect(card).not_to_contain_text("Above the bound")

            await audit(core, *[1] * 5)
            await expect(card).to_contain_text("Above the bound")
            await page.set_viewport_size(PHONE["viewport"])
            assert await card.evaluate("card => card.scrollWidth <= card.clientWidth")
            assert await page.evaluate(LOWEST_CONTRAST) >= 4.5


async def test_upstreams_answers_never_pass_for_the_owners(daemon, opened, upstream):
    async with daemon(upstream=upstream.table) as (core, _):
        first = await ask(core, "I was charged twice")
        await ask(core, "My invoice is wrong", id="once")
        source = f"m{core.reader.task('a', 'once').seq}"
        repeat = {"route": "remembered", "confidence": 0.99, "picked": (source,)}
        await answered(core, "again", "My invoice is wrong", "billing", **repeat)
        await answered(core, "local", "Where is it?", "returns", route="voted", confidence=0.9)
        await core.log.append(Audited(agent="a", id="local", output=Text("delivery")))
        upstream.reply = lambda _: (503, {}, "")
        assert (await ask(core, "Hello there"))["fallback"]

        async with opened(core, "Review") as page:
            view, rows, trace = (page.locator(one) for one in ("#view", ROWS, "#trace"))
            await expect(rows).to_have_count(4)
            await expect(rows.last).to_contain_text("I was charged twice")
            for text, mark, why in [
                ("charged twice", "Upstream", "The upstream model answered."),
                ("My invoice", "earlier answer", "From upstream, unverified"),
                ("Hello there", "Fallback: upstream unavailable", "This is a fallback"),
            ]:
                row = rows.filter(has_text=text)
                await expect(row.locator(".marks")).to_contain_text(mark)
                await press(row, "Why?")
                await expect(trace).to_contain_text(why)
                await page.keyboard.press("Escape")

            await go(page, "History")
            await expect(rows).to_have_count(5)
            await expect(view.locator(".pill.good")).to_have_count(0)

            await go(page, "Home")
            await expect(view).to_contain_text("no answer is graded yet")
            await grade(core, first["id"], reward=1)
            await go(page, "Memory")
            await expect(rows.filter(has_text="From upstream, unverified")).to_have_count(2)
            await expect(rows.filter(has_text="charged twice")).to_contain_text("You marked it")


async def test_a_later_answer_of_upstream_is_no_lesson_of_the_owners(daemon, upstream):
    async with daemon(upstream=upstream.table) as (core, http):
        await answered(core, "ours", "Where is it?", "returns", route="voted", confidence=0.9)
        await answered(core, "its", "Where is it?", "delivery", route="upstream", confidence=0.5)
        row = (await http.get("/page/a/answer", params={"id": "ours"})).json()
        assert row["taught_since"] is None
        approved = await http.post("/page/a/grade", json={"id": "ours", "reward": 1})
        assert approved.json()["verdict"] == "right"


async def test_the_metrics_leave_out_what_is_not_known(daemon, upstream):
    agents = {"a": {}, "b": {"upstream": False}}
    async with daemon(upstream=upstream.table, agents=agents) as (core, http):

        async def metrics():
            families = text_string_to_metric_families((await http.get("/metrics")).text)
            samples = [one for f in families for one in f.samples if "_upstream_" in one.name]
            assert {one.labels["agent"] for one in samples} == {"a"}
            return {
                one.labels.get("way", one.name.removeprefix("habitd_upstream_")): one.value
                for one in samples
            }

        assert not {"local_ratio", "audited_error_ratio", "saved_money"} & set(await metrics())
        await route(core, "upstream", 2)
        await route(core, "local", 6, seconds=0.5)
        await audit(core, 0, 1)
        assert await metrics() == pytest.approx(
            {"local": 6, "upstream": 2, "audit": 2, "fallback": 0, "refused": 0}
            | {"local_ratio": 0.75, "audited_error_ratio": 0.5, "audits": 2}
            | {"max_error_ratio": 0.05}
            | {"saved_seconds": 9, "saved_tokens": 400, "saved_money": 0.04}
        )
