"""The `chromium` on PATH, driven by Playwright."""

import shutil
from contextlib import asynccontextmanager

from playwright.async_api import async_playwright

from tests.rig.fleet import KEY

_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
]


@asynccontextmanager
async def chromium():
    program = shutil.which("chromium")
    assert program, "These tests need `chromium` on PATH. Use `make test-browser`."
    async with (
        async_playwright() as playwright,
        await playwright.chromium.launch(executable_path=program, args=_FLAGS) as browser,
    ):
        yield browser


async def log_in(page, key=KEY, name="tester"):
    await page.get_by_label("API key").fill(key)
    await page.get_by_label("Your name").fill(name)
    await page.get_by_role("button", name="Log in").click()
