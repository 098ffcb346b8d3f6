"""In a real Chromium."""

import json
import os
import shutil
from contextlib import asynccontextmanager

import pytest
from playwright.async_api import async_playwright, expect

from habitd.daemon.agent.payloads import ForgetIn
from habitd.store.outputs import Text
from tests.support.driving import ask, eventually, grade, memories, teach, train

MARKUP = "<img src=x onerror=alert(1)> & <b>bold</b>"


@asynccontextmanager
async def opened(url, **context):
    if not (program := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not installed")
    async with async_playwright() as driver:
        browser = await driver.chromium.launch(executable_path=program)
        page, faults = await browser.new_page(**context), []
        expect.set_options(timeout=30_000)
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Content Security" in line.text and faults.append(line))
        page.on(
            "request", lambda sent: sent.url.startswith(url.split("#")[0]) or faults.append(sent)
        )
        await page.goto(url)
        yield page
        assert faults == []


def link(core):
    return "{url}/#token={token}".format(**json.loads(core.folder.address.read_text()))


async def test_an_owner_reviews_edits_traces_trains_and_rolls_back(daemon, models):
    async with daemon() as (core, _):
        await teach(core, {f"question {n}?": "yes" for n in range(60)})
        for id, (text, chance) in enumerate(
            [("surest", 0.9), (MARKUP, 0.1), ("middle", 0.3), ("third", 0.5)]
        ):
            models.policy.probability = chance
            await ask(core, text, id=str(id))

        async with opened(link(core)) as page:
            chosen, rows = page.locator(".chosen"), page.locator("#view .list > li")
            await expect(chosen).to_contain_text(MARKUP)
            assert "token" not in page.url
            await page.keyboard.press("w")
            await expect(page.locator("#trace")).to_contain_text("Memories behind it")
            await page.keyboard.press("Escape")
            for key, following in [("y", "middle"), ("1", "third"), ("e", "third")]:
                await page.keyboard.press(key)
                await expect(chosen).to_contain_text(following)
            await page.keyboard.type("yes, nearly\n")
            await expect(rows).to_have_count(1)
            tasks = [core.reader.task("a", id) for id in "123"]
            assert [(t.reward, t.expected) for t in tasks] == [
                (1, None),
                (None, Text("yes")),
                (None, Text("yes, nearly")),
            ]

            await page.get_by_role("link", name="Memories").click()
            await page.get_by_role("button", name="Add a tip").click()
            await page.keyboard.type("be brief today\n")
            await page.get_by_label("Search").fill("be brief")
            await expect(rows.first).to_contain_text("be brief today")
            await rows.first.get_by_role("button", name="Pin").click()
            await expect(rows.first).to_contain_text("pinned")
            await rows.first.get_by_role("button", name="Edit").click()
            await page.keyboard.type("be brief always\n")
            await expect(rows.first.locator("p").first).to_have_text("be brief always")
            assert [m["text"] for m in await memories(core) if m["pinned"]] == ["be brief always"]
            await rows.first.get_by_role("button", name="Retire").click()
            await expect(page.locator("#view")).not_to_contain_text("be brief always")

            await page.get_by_role("link", name="Cycles").click()
            await page.get_by_role("button", name="Train now").click()
            await expect(rows.first).to_contain_text("in service")
            await page.locator("summary", has_text="Fixed").click()
            await expect(page.locator("details li").first).to_contain_text("question")
            page.on("dialog", lambda dialog: dialog.accept())
            await page.get_by_role("button", name="Roll back").click()
            await eventually(lambda: not core.agents["a"].adapters.serving().adapter)


async def test_on_a_dark_phone_it_asks_for_a_token_and_draws_the_curve(daemon, tmp_path):
    (tmp_path / "token").write_text(token := "t" * 20)
    async with daemon(tokens={"t": {"file": tmp_path / "token", "scopes": ["operate"]}}) as (
        core,
        http,
    ):
        for n in range(70):
            await grade(core, (await ask(core, f"question {n}?"))["id"], expected="yes")
            if n == 49:
                await train(core)
        await ask(core, "x" * 300)
        phone = {"viewport": {"width": 360, "height": 740}, "color_scheme": "dark"}
        async with opened(f"{http.base_url}/", **phone) as page:
            await page.locator("#login input").fill(token)
            await page.keyboard.press("Enter")
            curve = page.get_by_role("img", name="Right lately: habitd 100%, look-up 100%")
            await expect(curve.locator(".swap")).to_have_count(1)
            await page.get_by_role("button", name="Right").click()
            await expect(page.get_by_role("status")).to_contain_text("lacks the scope teach")
            assert await page.evaluate("document.documentElement.scrollWidth") == 360
            await expect(page.locator("body")).to_have_css("background-color", "rgb(18, 22, 21)")


async def test_an_edit_counts_however_small_and_stays_within_reach_of_erasure(daemon):
    async with daemon() as (core, http):
        await grade(core, (await ask(core, "hello", subject="s"))["id"], comment="greet mr zed")
        [tip] = await memories(core)
        await http.post("/page/a/memory", json={"id": tip["id"], "text": "Greet Mr Zed."})
        assert [one["text"] for one in await memories(core)] == ["Greet Mr Zed."]
        await core.eraser.forget(None, ForgetIn(subject="s", confirm=True))
        assert await memories(core, everything=True) == []
