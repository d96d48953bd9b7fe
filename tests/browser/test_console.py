"""The console in real Chromium, served by a real `toolrail gateway`."""

import re
import signal

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Site
from playwright.async_api import expect

from tests.browser.chromium import chromium, log_in
from tests.rig.console import MARKUP, SECRET
from tests.rig.fleet import KEY, free_port
from tests.rig.model import call, script

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
async def gateway(fleet):
    port = free_port()
    service = fleet.spawn(["gateway", "--port", port], f"127.0.0.1:{port}", gateway_secret=SECRET)
    return await service.says("is listening")


@pytest.fixture(scope="module")
async def browser():
    async with chromium() as browser:
        yield browser


@pytest.fixture
async def page(browser, gateway):
    """Logged in. A script's error, a breach of the policy or a request elsewhere fails the test."""
    url, faults = f"http://{gateway.address}", []
    async with await browser.new_context(base_url=url) as context:
        page = await context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda said: "Policy" in said.text and faults.append(said.text))
        page.on("request", lambda each: "//127.0.0.1:" in each.url or faults.append(each.url))
        await page.goto("/")
        await log_in(page)
        await expect(page.get_by_role("heading", name="Sessions", exact=True)).to_be_visible()
        yield page
    assert not faults


def status(page):
    return page.locator("h1 .pill")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


async def test_logging_in_leads_back_to_the_page_and_keeps_the_key_from_view(page, gateway):
    await button(page, "Log out").click()
    await page.goto("/workers")
    await log_in(page, "not the key")
    await expect(page.get_by_role("alert")).to_contain_text("does not know that key")
    await log_in(page)
    await expect(page).to_have_url("/workers")
    assert await page.evaluate("document.cookie") == ""
    assert KEY not in f"{await page.context.cookies()} {await page.content()} {gateway.log}"


async def test_a_run_is_watched_live_and_what_is_being_typed_stays(page, fleet):
    calls = [
        call("read", label="quick"),
        call("read", label="slow", until="watched"),
        call("fail_read", how="busy", times=1),
        call("fail_read", how="business"),
    ]
    await page.get_by_role("link", name="New session").click()
    await page.get_by_label("Agent").select_option("agent")
    await page.get_by_label("Message").fill(script(calls, text="Well, " * 40 + "done.", pause=0.03))
    await button(page, "Send").click()

    await expect(page.locator(".call.completed")).to_have_count(2)
    await expect(page.locator(".call.running")).to_contain_text("slow")
    await expect(page.locator(".call.failed")).to_contain_text("no_such_order")
    retried = page.locator(".call", has_text="2 attempts")
    for kind in ("failed", "ran"):
        await expect(retried.locator(f"rect.{kind}")).to_be_visible()
    await page.get_by_label("Message").fill("And then")
    (fleet.folder / "watched").touch()
    await expect(page.locator(".draft")).to_contain_text("Well, ")
    await expect(status(page)).to_have_text("completed")

    await page.keyboard.type(" more")
    await page.keyboard.press("Enter")
    await expect(page.locator("#step-3")).to_contain_text("You said: And then more")
    await page.locator("#step-2").get_by_role("link", name="Prompt").click()
    await expect(page.locator(".message", has_text="call_1").last).to_contain_text("slow")


async def test_calls_are_approved_and_denied_in_the_inbox(page, client, fleet):
    await page.get_by_role("link", name="Approvals").click()
    await expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    first = await client.run("agent", script([call("pay", amount=500)]))
    reason = page.locator(".decision", has_text="Pay 500.").get_by_label("Reason")
    await reason.fill("Too much")
    await reason.press("Enter")  # which must not approve
    second = await client.run("agent", script([call("pay", amount=200)]))
    await expect(page.locator(".decision")).to_have_count(2)
    await button(page.locator(".decision", has_text="Pay 500."), "Deny").click()
    await expect(page.locator(".decision")).to_have_count(1)
    await button(page, "Approve").click()
    await expect(page.get_by_text("Nothing is waiting")).to_be_visible()

    (denied,), (approved,) = [(await client.wait(e.session_id)).calls for e in (first, second)]
    assert denied.error == "denied" and "Too much" in denied.message
    assert (approved.result, approved.proto.approval.by) == ("paid 200", "tester")
    assert not fleet.journal(session=first.session_id, what="start")


async def test_a_fork_goes_on_with_an_edited_result(page, client, fleet):
    run = await client.run("agent", script([call("write", label="original")]))
    await page.goto(f"/sessions/{run.session_id}")
    await page.locator("#step-1").get_by_role("link", name="Fork here").click()
    await page.get_by_label("Another result").select_option("1")
    await page.get_by_label("The result").fill("edited")
    await button(page, "Fork the session").click()
    await expect(page.locator("#step-2")).to_contain_text('["edited"]')
    assert not fleet.journal(session=re.search("sessions/([^#]+)", page.url)[1])
    await page.get_by_role("link", name="Open it").click()
    await expect(page.locator("#step-2")).to_contain_text('["original"]')


async def test_html_in_a_result_stays_text_both_live_and_stored(page, client, fleet):
    step = [call("read", label=MARKUP, until="marked")]
    run = await client.start("agent", script(step, text=MARKUP, pause=0.02))
    await page.goto(f"/sessions/{run.session_id}")
    (fleet.folder / "marked").touch()
    await expect(status(page)).to_have_text("completed")
    await expect(page.locator(".gist")).to_have_text(MARKUP)
    await expect(page.locator("main img, main script")).to_have_count(0)
    await page.locator(".call").click()
    await expect(page.locator("#result pre")).to_have_text(MARKUP)
    await expect(page.locator("main img, main script")).to_have_count(0)


async def test_a_long_call_shows_its_progress_until_its_run_is_cancelled(page, client):
    run = await client.start("foreman", script([call("count_shared", times=3, until="never")]))
    await page.goto(f"/sessions/{run.session_id}")
    await expect(page.locator(".gist")).to_have_text("row 3")
    await expect(page.get_by_role("progressbar")).to_have_js_property("value", 1)
    await button(page, "Cancel run").click()
    await expect(status(page)).to_have_text("cancelled")


async def test_a_picture_that_a_tool_returns_is_shown(page, client):
    picture = await page.screenshot(clip={"x": 0, "y": 0, "width": 7, "height": 5})
    saving = call("save", hexadecimal=picture.hex(), media_type="image/png", name="corner.png")
    run = await client.run("draughtsman", script([saving]))
    await page.goto(f"/sessions/{run.session_id}/calls/1")
    await expect(page.get_by_alt_text("corner.png")).to_have_js_property("naturalWidth", 7)


async def test_another_sites_form_cannot_approve(page, client, gateway):
    """That site is on another port of our host, so the browser does send it the cookie."""
    run = await client.run("agent", script([call("guarded_write", label="forged")]))
    token = await page.locator("[name=csrf]").input_value()
    form = (
        f'<form method="post" action="http://{gateway.address}/sessions/{run.session_id}/calls/1/'
        f'decision"><input name="csrf" value="{token}"><button name="verdict" value="approve">Go'
    )

    async def serve(_):
        return web.Response(text=form, content_type="text/html")

    (app := web.Application()).router.add_get("/", serve)
    async with Site(app, host="127.0.0.1") as site:
        await page.goto(str(site.make_url("/")))
        await button(page, "Go").click()
        await expect(page.get_by_text("sent from another site")).to_be_visible()
    assert (await client.get_run(run.session_id)).status == "waiting"
    await client.cancel(run)


async def test_an_open_timeline_outlives_a_restart_of_its_gateway(browser, fleet, client):
    port = free_port()

    async def start():
        service = fleet.spawn(["gateway", "--port", port], gateway_secret=SECRET)
        return await service.says("is listening")

    first = await start()
    run = await client.run("agent", "Before")
    async with await browser.new_context() as context:
        page = await context.new_page()
        await page.goto(f"http://127.0.0.1:{port}/sessions/{run.session_id}")
        async with page.expect_response(re.compile("/live")):
            await log_in(page)
        first.signal(signal.SIGTERM)
        assert await first.exit_status() == 0 and "Traceback" not in first.log
        await expect(page.get_by_text("cannot be refreshed")).to_be_visible()
        await client.run("agent", "After", session_id=run.session_id)
        await start()
        await expect(page.locator("#step-2")).to_contain_text("You said: After")
        await expect(page.get_by_text("cannot be refreshed")).to_be_hidden()


async def test_a_question_is_answered_without_javascript(browser, gateway, client):
    run = await client.run("curious", script([call("ask_user", question="Which one?")]))
    async with await browser.new_context(java_script_enabled=False) as context:
        page = await context.new_page()
        await page.goto(f"http://{gateway.address}/sessions/{run.session_id}")
        await log_in(page)
        await page.get_by_label("Your answer").fill("The blue one")
        await button(page, "Answer").click()
        await expect(page.locator(".call")).to_contain_text("answered by tester")
    assert "The blue one" in (await client.wait(run.session_id)).calls[0].result
