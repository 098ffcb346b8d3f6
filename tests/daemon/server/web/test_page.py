"""The owner's jobs, in a real Chromium."""

import asyncio
import json
import re

from playwright.async_api import expect

from habitd.daemon.config.job import Progress
from habitd.daemon.learning.jobs import TrainJob
from habitd.store.outputs import Output, Text
from tests.support.driving import ask, eventually, grade, memories, teach, train

MARKUP = "<img src=x onerror=alert(1)> & <b>bold</b>"
JARGON = re.compile("trajector|held.out|adapter|cycle|undefined|NaN", re.IGNORECASE)
ROWS = "#view .list > li"
PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True}
LOWEST_CONTRAST = """() => {
  const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const light = (colours) => {
    for (pen.fillStyle of colours) pen.fillRect(0, 0, 1, 1);
    const linear = (c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4);
    const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((c) => linear(c / 255));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const style = getComputedStyle;
  const behind = (e) => (e ? [...behind(e.parentElement), style(e).backgroundColor] : []);
  const hasText = (e) => [...e.childNodes].some((n) => n.nodeType === 3 && n.data.trim());
  const texts = [...document.querySelectorAll("body *")].filter(hasText);
  return Math.min(...texts.filter((e) => e.checkVisibility()).map((e) => {
    const [a, b] = [light(behind(e)), light([style(e).color])];
    return Math.max(a / b, b / a);
  }));
}"""


def press(where, name):
    return where.get_by_role("button", name=name, exact=True).click()


def go(page, tab):
    return page.get_by_role("link", name=tab, exact=True).click()


async def try_task(page, text):
    await page.get_by_label("Try a task").fill(text)
    await press(page, "Ask")
    await expect(page.locator(ROWS)).to_contain_text(text)


async def test_a_new_owner_tries_corrects_traces_uploads_and_searches(daemon, opened, models):
    models.policy.says = ["billing"]
    sorter = {"instructions": "Sort the mail.", "output": "label", "labels": ["billing", "returns"]}
    table = "Text,Queue\nwhere is my invoice,billing\nsend it back,returns\nhello,nonsense\n"
    async with daemon(agents={"a": sorter}) as (core, _), opened(core) as page:
        view = page.locator("#view")
        await expect(view).to_contain_text("Sort the mail.")
        await expect(view).to_contain_text("Next: Try a task")
        assert "token" not in page.url
        await try_task(page, f"swap this hat {MARKUP}")
        await expect(page.locator(ROWS)).not_to_contain_text("%")
        await press(page, "Correct…")
        await page.get_by_label("The right answer").select_option("returns")
        await press(page, "Save")
        await expect(page.locator(ROWS)).to_contain_text("Corrected")

        await go(page, "Upload")
        file = {"name": "mail.csv", "mimeType": "text/csv", "buffer": table.encode()}
        await page.get_by_label("File").set_input_files(file)
        await expect(page.get_by_role("alert")).to_contain_text("mail.csv: there is no column")
        await page.get_by_label("Column of the task").select_option("Text")
        await page.get_by_label("Column of the right answer").select_option("Queue")
        await expect(page.get_by_label("The first rows")).to_contain_text("send it back")
        await expect(page.get_by_label("Rejected rows")).to_contain_text("line 4")
        await expect(page.locator(".notices")).to_contain_text("Queue")
        assert len(await memories(core, "trajectory")) == 1
        await press(page, "Import 2 examples")
        await expect(view).to_contain_text("Imported 2 examples")
        assert len(await memories(core, "trajectory")) == 3

        await go(page, "Home")
        await try_task(page, "swap this scarf, or send it back")
        await press(page, "Why?")
        behind = page.locator("#trace li")
        await expect(behind.filter(has_text=MARKUP)).to_contain_text("Your correction")
        await expect(behind.filter(has_text="send it back")).to_contain_text("Uploaded")
        await page.keyboard.press("Escape")

        await go(page, "History")
        await expect(page.locator(ROWS)).to_have_count(2)
        await page.get_by_label("Search").fill("RETURN ha")
        await expect(page.locator(ROWS)).to_have_count(1)
        await expect(page.locator(ROWS)).to_contain_text(MARKUP)


async def test_fields_are_uploaded_and_a_trace_shows_what_was_left_out(daemon, opened):
    table = b"Title,Body,expected\nHat,Too big,returns\n"
    async with daemon() as (core, _), opened(core, "Upload") as page:
        file = {"name": "mail.csv", "mimeType": "text/csv", "buffer": table}
        await page.get_by_label("File").set_input_files(file)
        await page.get_by_label("Column of the task").select_option("Title")
        await page.get_by_label("Joined with the column").select_option("Body")
        await page.get_by_label("Names of those columns").select_option("Kept, as fields")
        await expect(page.get_by_label("The first rows")).to_contain_text("body: Too big")

        await go(page, "Home")
        await page.get_by_label("Try a task").fill("word " * 500 + "middle" + " word" * 500)
        await press(page, "Ask")
        await press(page, "Why?")
        gap = page.locator("#trace details").filter(has_text="characters of the task")
        await expect(gap).to_have_count(1)
        await expect(gap).to_contain_text("word word")


async def test_reviewing_grades_once_undoes_and_keeps_a_draft(daemon, opened, models):
    long = "many words " * 80 + "the very end"
    async with daemon() as (core, _):
        for id, text in enumerate(["first", "second", "third", long]):
            models.policy.probability = (id + 1) / 10
            await ask(core, text, id=str(id))

        def grades():
            tasks = [core.reader.task("a", id) for id in "0123"]
            return [task.expected or task.reward for task in tasks]

        async with opened(core, "Review") as page:
            rows = page.locator(ROWS)
            await rows.first.get_by_role("button", name="Right").dblclick(delay=150)
            await expect(page.locator("#view")).to_contain_text("3 answers to grade")
            assert grades() == [1, None, None, None]
            await press(rows.first, "Undo")
            await expect(page.locator("#view")).to_contain_text("4 answers to grade")
            assert await memories(core) == []

            for key, following in [("y", "second"), ("n", "third"), ("e", "third")]:
                await page.keyboard.press(key)
                await expect(page.locator(".chosen")).to_contain_text(following)
            await expect(draft := page.get_by_label("The right answer")).to_be_focused()
            await rows.nth(3).get_by_role("button", name="Show all").click()
            await draft.fill("yes, ne")
            before = await draft.bounding_box()
            models.policy.probability = 0.01
            await ask(core, "a newcomer")
            await expect(rows.last).to_contain_text("a newcomer")
            await expect(rows.nth(3)).to_contain_text("the very end")
            assert await draft.bounding_box() == before
            await page.keyboard.type("arly\n")
            await eventually(lambda: grades() == [1, 0, Text("yes, nearly"), None])


async def test_calls_json_and_queries_are_corrected_in_their_own_form(
    daemon, opened, models, shop, tmp_path
):
    def record(required, **properties):
        return {"type": "object", "properties": properties, "required": required}

    light = record(["room", "percent"], room={"enum": ["hall", "den"]}, percent={"type": "integer"})
    timer = record(
        ["minutes"], minutes={"type": "integer", "maximum": 60}, loud={"type": "boolean"}
    )
    tools = [{"name": "light", "parameters": light}, {"name": "timer", "parameters": timer}]
    part = record(["name"], name={"type": "string"}, inside={"$ref": "#/$defs/part"})
    order = {"$defs": {"part": part}} | record(
        ["id", "note", "parts"],
        id={"type": "integer"},
        note={"anyOf": [{"type": "string"}, {"type": "null"}]},
        parts={"type": "array", "items": {"$ref": "#/$defs/part"}},
    )
    for name, content in [("tools", tools), ("order", order)]:
        (tmp_path / name).write_text(json.dumps(content))
    agents = {
        "calls": {"output": "tool_call", "tools": tmp_path / "tools"},
        "orders": {"output": "json", "schema": tmp_path / "order"},
        "stock": {"output": "sql", "database": shop},
    }
    async with daemon(agents=agents) as (core, _), opened(core) as page:

        async def correcting(agent, says):
            models.policy.says = [says]
            await go(page, agent)
            await try_task(page, f"a task for {agent}")
            await press(page, "Correct…")

        async def saved(agent):
            await press(page, "Save")
            await expect(page.locator(ROWS)).to_contain_text("Corrected")
            return core.reader.answered(agent, 1)[0].expected

        await correcting("calls", 'light {"room": "den", "percent": 5}')
        await expect(page.get_by_label("percent")).to_have_value("5")
        await page.get_by_role("combobox", name="Tool").select_option("timer")
        await page.get_by_label("minutes").fill("25")
        await page.get_by_label("loud").select_option("no")
        right = {"name": "timer", "arguments": {"minutes": 25, "loud": False}}
        assert await saved("calls") == Output.of(right)

        await press(page, "Correct…")
        for _ in range(2):
            await press(page, "Add a call")
        third = page.get_by_role("group", name="Call 3")
        await third.get_by_label("room").select_option(label="den")
        await third.get_by_label("percent").fill("7")
        await page.get_by_role("group", name="Call 2").get_by_role("button", name="Remove").click()
        await press(page, "Save")
        lines = "timer(minutes: 25, loud: false)\nlight(room: den, percent: 7)"
        await expect(page.locator(".taught .answer")).to_have_js_property("innerText", lines)
        both = [right, {"name": "light", "arguments": {"room": "den", "percent": 7}}]
        assert core.reader.answered("calls", 1)[0].expected == Output.of(both)
        await press(page, "Correct…")
        await page.get_by_role("group", name="Call 1").get_by_role("button", name="Remove").click()
        await press(page, "Save")
        await expect(page.locator(".taught .answer")).to_have_text("light(room: den, percent: 7)")

        await correcting(
            "orders", '{"id": 9007199254740993, "note": "x", "parts": [{"name": "a"}]}'
        )
        await page.get_by_label("note").fill("")
        await page.get_by_label("Form of inside").select_option(index=1)
        await page.get_by_role("textbox", name="name").last.fill("b")
        await press(page, "Add an item")
        await page.keyboard.type("c")
        parts = [{"name": "a", "inside": {"name": "b"}}, {"name": "c"}]
        assert (await saved("orders")).value == {"id": 2**53 + 1, "note": None, "parts": parts}

        await correcting("stock", "SELECT item FROM stock")
        results = page.get_by_label("The query's result")
        await expect(results).to_contain_text("wing nuts")
        await page.get_by_label("The right answer").fill("SELECT price FROM stock")
        await press(page, "Save")
        await expect(page.get_by_role("alert")).to_contain_text("no such column: price")
        await page.get_by_label("The right answer").fill(query := "SELECT sum(amount) FROM stock")
        await press(page, "Show its rows")
        await expect(results.last).to_contain_text("434")
        assert await saved("stock") == Text(query)
        await expect(results.last).to_contain_text("434")


async def test_memories_are_paged_found_and_edited(daemon, opened):
    async with daemon() as (core, _):
        await teach(core, {f"question number{n}": "yes" for n in range(30)})
        async with opened(core, "Memory") as page:
            rows = page.locator(ROWS)
            await press(page, "Next")
            await expect(page.locator(".pager")).to_contain_text("26 to 30 of 30")
            await press(rows.last, "Retire")
            await expect(rows).to_have_count(4)
            await page.get_by_label("Retired too").check()
            await page.get_by_label("Search").fill("mber0")
            await expect(rows.first).to_contain_text("Retired")
            await press(rows.first, "Restore")
            await expect(rows.first).not_to_contain_text("Retired")
            await press(rows.first, "Edit")
            await page.get_by_label("The right answer").fill("no")
            await page.keyboard.press("Enter")
            await expect(rows.first).to_contain_text("Your correction")
            assert (await ask(core, "question number0"))["output"] == "no"

            await page.get_by_label("Retired too").uncheck()
            await page.get_by_label("Search").fill("brief")
            await press(page, "Add a tip")
            await page.keyboard.type("be brief today\n")
            await expect(rows.first).to_contain_text("be brief today")
            await press(rows.first, "Pin")
            await expect(rows.first).to_contain_text("Pinned")
            await press(rows.first, "Edit")
            await page.keyboard.type("be brief always\n")
            await expect(rows.first.locator("p").first).to_have_text("be brief always")
            assert [m["text"] for m in await memories(core) if m["pinned"]] == ["be brief always"]


async def test_an_owner_estimates_stops_trains_reads_the_verdict_and_rolls_back(
    daemon, opened, models
):
    finish, trainer = asyncio.Event(), models.trainer

    async def slow(job, folder, report, *rest):
        report(Progress(stage="training", done=0.4))
        await finish.wait()
        return await trainer(job, folder, report, *rest)

    models.trainer = slow
    async with daemon() as (core, _), opened(core, "Train") as page:
        view, rows, adapters = page.locator("#view"), page.locator(ROWS), core.agents["a"].adapters

        async def start():
            await press(page, "Train…")
            await expect(view).to_contain_text("GB of memory")
            assert not core.scheduler.busy_with()
            await press(page, "Start training")

        await expect(view).to_contain_text("It has 0 examples, and wants about 350")
        await expect(page.get_by_role("button", name="Train…")).to_have_count(0)
        await teach(core, {f"question {n}?": "yes" for n in range(60)})
        await start()
        await expect(view).to_contain_text("Training: 40%")
        await press(page, "Stop")
        await expect(view).to_contain_text("Training was stopped")
        assert not core.scheduler.busy_with()
        assert adapters.all() == []

        finish.set()
        models.teaches = "wrong"
        await start()
        await expect(rows.first).to_contain_text("Not taken")
        models.teaches = "yes"
        await start()
        await expect(rows.first).to_contain_text("In use")
        await expect(rows.first).to_contain_text(f"fixed {adapters.all()[1].verdict.fixed} and")
        await page.locator("summary", has_text="Fixed").click()
        await expect(page.locator("details li").first).to_contain_text("question")
        await press(page, "Roll back…")
        assert adapters.serving().adapter == "v2"
        await press(page, "Roll back v2")
        await expect(rows.first).to_contain_text("Rolled back")
        assert adapters.serving().adapter is None


async def test_a_gate_that_was_stopped_can_be_finished(daemon, opened, models):
    async with daemon() as (core, _), opened(core, "Train") as page:
        await teach(core, {f"question {n}?": "yes" for n in range(60)})
        models.policy.before_answering = asyncio.Event().wait
        core.scheduler.start(core.agents["a"], TrainJob())
        await expect(page.locator(ROWS)).to_contain_text("Not tested yet")
        await press(page, "Stop")
        await expect(page.locator("#view")).to_contain_text("Training was stopped")
        models.policy.before_answering = None
        await press(page, "Test it now")
        await expect(page.locator(ROWS)).to_contain_text("In use")
        assert core.agents["a"].adapters.serving().adapter == "v1"


async def test_it_says_why_it_is_shut_out_and_when_the_daemon_is_silent(daemon, opened, tmp_path):
    (tmp_path / "token").write_text(token := "t" * 20)
    tokens = {"t": {"file": tmp_path / "token", "scopes": ["operate"]}}
    async with daemon(tokens=tokens) as (core, http), opened(core, token="stale") as page:
        login, health = page.locator("#login"), page.locator("#health")

        async def paste(text):
            await page.get_by_label("Link or token").fill(text)
            await page.keyboard.press("Enter")

        await expect(health).to_have_text("Signed out")
        await expect(login).to_contain_text("not valid")
        await paste("我的令牌")
        await expect(login).to_contain_text("That is not a token")
        await paste(f" {http.base_url}/#token={token} ")
        await expect(health).to_have_text("Running")
        await page.get_by_label("Try a task").fill("hello")
        await press(page, "Ask")
        await expect(page.get_by_role("alert")).to_contain_text("lacks the scope ask")

        await page.evaluate("sessionStorage.token = 'expired'")
        await expect(login).to_be_visible()
        await page.goto(f"{http.base_url}/#token={token}")
        await expect(login).to_be_hidden()
        await expect(health).to_have_text("Running")
        await expect(page.get_by_label("Try a task")).to_have_value("hello")

        status, thawed = core.status, asyncio.Event()

        async def frozen():
            await thawed.wait()
            return await status()

        core.status = frozen
        await expect(health).to_have_text("Not responding")
        thawed.set()
        await expect(health).to_have_text("Running")


async def test_on_a_phone_each_tab_fits_has_contrast_and_uses_plain_words(daemon, opened):
    async with daemon(agents={"a": {}, "an-agent-with-a-very-long-name": {}}) as (core, _):
        await teach(core, {f"question {n}?": "yes" for n in range(60)})
        for n in range(25):
            await grade(core, (await ask(core, f"live {n}"))["id"], reward=float(n < 17))
            if n == 12:
                await train(core)
        await ask(core, "x" * 300)
        async with opened(core, **PHONE) as page:
            await expect(page.locator("#figures")).to_contain_text("68%17 right of the last 25")
            await expect(page.locator("#curve .swap")).to_have_count(1)
            shows = {"Review": "xxx", "History": "live 24", "Memory": "live", "Train": "In use"}
            for tab, text in (shows | {"Upload": "File", "Home": "68%"}).items():
                await go(page, tab)
                await expect(page.locator("#view")).to_contain_text(text)
                await expect(page.locator("#view")).not_to_contain_text(JARGON)
                assert await page.evaluate("document.documentElement.scrollWidth") == 360
                for scheme in ("dark", "light"):
                    await page.emulate_media(color_scheme=scheme)
                    assert await page.evaluate(LOWEST_CONTRAST) >= 4.5
