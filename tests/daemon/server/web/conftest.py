import json
import os
import shutil
from contextlib import asynccontextmanager

import pytest
from playwright.async_api import async_playwright, expect

OFFLINE = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
]


@pytest.fixture
def opened():
    """Opens a daemon's page in Chromium. A script error or a request elsewhere fails the test."""
    if not (program := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not installed")

    @asynccontextmanager
    async def opened(core, tab="Home", *, token=None, **context):
        address = json.loads(core.folder.address.read_text())
        url, token = address["url"], address["token"] if token is None else token
        async with async_playwright() as driver:
            browser = await driver.chromium.launch(executable_path=program, args=OFFLINE)
            page, faults = await browser.new_page(**context), []
            expect.set_options(timeout=20_000)
            page.on("pageerror", faults.append)
            page.on("console", lambda line: "Content Security" in line.text and faults.append(line))
            page.on("request", lambda sent: sent.url.startswith(url) or faults.append(sent))
            await page.goto(f"{url}/#tab={tab}" + f"&token={token}" * bool(token))
            yield page
            assert faults == []

    return opened
