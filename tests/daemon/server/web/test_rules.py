import json

from playwright.async_api import expect

from tests.support.driving import ask, teach


async def test_a_rule_is_tried_on_history_and_edited_on_the_page(daemon, opened):
    inbox = {"output": "label", "labels": ["billing", "finance"], "write": False}
    async with daemon(agents={"a": inbox}) as (core, _), opened(core, "Memory") as page:
        await teach(core, {"<b>900 euros</b>": "billing", "90 euros": "billing"})
        await page.get_by_role("button", name="Add a tip").click()
        await page.get_by_label("What should it keep in mind?").fill("Over 500 euros is finance")
        await page.keyboard.press("Enter")
        await expect(page.locator(".impact.warn")).to_contain_text("changes 1 of your 2 answers")
        await expect(page.get_by_role("cell", name="<b>900 euros</b>")).to_be_visible()

        await page.get_by_role("button", name="Edit as JSON").click()
        rules = json.loads(await (box := page.get_by_label("Its rules")).input_value())
        rules[0]["when"][0]["value"] = 50
        await box.fill(json.dumps(rules))
        await page.get_by_role("button", name="Save").click()
        await expect(page.locator(".impact")).to_contain_text("changes 2 of your 2 answers")
        assert (await ask(core, "60 euros"))["output"] == "finance"
