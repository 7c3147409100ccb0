"""The status page, in Chromium."""

import re
import shutil
import urllib.error
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta, timezone
from pathlib import Path

from playwright.sync_api import Browser, Page, sync_playwright
from rig import AGENT, REVOKED_KEY, SCRIPT, TOKEN, Rig, require

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
MANY_AGENTS = [f"worker-{number:02}" for number in range(15)]


@contextmanager
def chromium() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)


def check_empty(rig: Rig) -> None:
    with chromium() as browser:
        page = opened(browser, rig, 320, False)
        commands = page.locator("code").all_inner_texts()
        for expected in [f"ANTHROPIC_BASE_URL={rig.url}", f"OPENAI_BASE_URL={rig.url}/local/v1"]:
            require(f"export {expected}" in commands, f"the empty page gives only {commands}")
        require_fits(page, 320)
    print("ok: the empty page gives the proxy's address")


def check(rig: Rig, screenshots: Path | None) -> None:
    for agent in [*MANY_AGENTS, *["compared"] * 24]:
        rig.converse("fleet", "Help the customer. " * 400, {AGENT: agent})
    with chromium() as browser:
        backgrounds = set()
        for name, width, dark in [("light", 1280, False), ("dark", 1280, True), ("phone", 320, False)]:
            page = opened(browser, rig, width, dark)
            backgrounds.add(page.locator("body").evaluate("body => getComputedStyle(body).backgroundColor"))
            if screenshots:
                page.screenshot(path=screenshots / f"{name}.png", full_page=True)
            check_content(page, width)
            check_chart_tables(page)
            check_agents(page)
            if screenshots:
                page.screenshot(path=screenshots / f"{name}-unfolded.png", full_page=True)
        require(len(backgrounds) == 2, "light and dark look the same")
        check_keyboard(opened(browser, rig, 1280, False))
        check_links(opened(browser, rig, 1280, False))
        check_mistakes(opened(browser, rig, 320, False))
        check_findings(opened(browser, rig, 320, False), rig)
    print("ok: the page works offline, in light and dark, at 320 pixels and by keyboard")


def opened(browser: Browser, rig: Rig, width: int, dark: bool) -> Page:
    page = browser.new_page(
        viewport={"width": width, "height": 800},
        color_scheme="dark" if dark else "light",
        http_credentials={"username": "anyone", "password": TOKEN},
    )
    loaded: list[str] = []
    complaints: list[str] = []
    page.on("request", lambda request: loaded.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(f"http://{rig.admin}/")
    require(set(loaded) == {page.url} and not complaints, f"the page loaded {loaded} and logged {complaints}")
    return page


def check_content(page: Page, width: int) -> None:
    titles = set(page.get_by_role("heading").all_inner_texts())
    require({"Dearest misses", "Capacity", "Busiest prefixes", "Workloads"} <= titles, f"it has only {titles}")
    require(page.locator("figure:has(.bars i:visible)").count() == 3, "a chart is empty")
    for summary in page.locator("details:not([open]) > summary").element_handles():
        summary.click()
    require(page.locator("#workloads td", has_text=SCRIPT).count(), "a tool's name is missing")
    require(not page.locator("script").count() and page.title() == "warmfront", "a name became markup")
    require_fits(page, width)


def require_fits(page: Page, width: int) -> None:
    require(page.evaluate("document.documentElement.scrollWidth") <= width, f"{page.url} is wider than {width} pixels")


def check_chart_tables(page: Page) -> None:
    count_lines = """cells => cells.map(cell => {
        const range = document.createRange();
        range.selectNodeContents(cell);
        return range.getClientRects().length;
    })"""
    lines = page.locator("figure td:first-child").evaluate_all(count_lines)
    require(set(lines) == {1}, f"the times in the charts' tables take {set(lines)} lines")


def check_agents(page: Page) -> None:
    """Needs every fold of the page to be open."""
    workloads = page.locator("#workloads")
    for agent in ["helpdesk", "planner", *MANY_AGENTS]:
        require(workloads.get_by_text(f"Agent {agent} on").first.is_visible(), f"{agent} is not among the workloads")
    tool = workloads.locator("details", has_text="Agent planner on").last.locator("tr", has_text="crm__find_19")
    require("pinned by tools.deferred" in tool.inner_text(), f"a tool's place has no reason: {tool.inner_text()}")

    hidden = page.locator(".folded > .scroll").evaluate_all("all => all.map(box => box.scrollWidth - box.clientWidth)")
    require(max(hidden) == 0, f"a folded table hides {max(hidden)} pixels beyond its edge")

    comparison = page.locator("#holdout details", has_text="Agent compared").first
    for measure in ["Cost of a conversation", "Turns in", "Latency of", "Tool errors"]:
        row = comparison.locator("tr", has_text=measure).inner_text()
        require(" to " in row, f"the holdout gives no interval: {row}")


def check_links(page: Page) -> None:
    """Goes round the page's links and forms, from a range that was typed with an offset."""
    since = (datetime.now(timezone(timedelta(hours=1))) - timedelta(minutes=30)).isoformat(timespec="seconds")
    page.goto(f"{page.url}?since={since}&growth=3")

    def require_kept(after: str) -> None:
        require(page.get_by_text("for 3 times the traffic").count(), f"the growth is lost after {after}")
        kept = page.locator("form.growth [name=since]").input_value()
        require(kept.replace(" ", "+") == since, f"the range is {kept} after {after}")

    require_kept("typing it")
    page.get_by_role("link", name="example").first.click()
    page.get_by_role("link", name="Back to the status").click()
    require_kept("an example")
    page.locator("footer [name=id]").fill(SCRIPT)
    page.get_by_role("button", name="Explain").click()
    page.get_by_text("No such request").wait_for()
    page.get_by_role("link", name="Back to the status").click()
    require_kept("an unknown id")
    require("growth=3" in (page.get_by_role("link", name="plan.json").get_attribute("href") or ""), "plan.json")
    page.get_by_role("link", name="Week").click()
    since = "7d"
    require_kept("another range")


def check_mistakes(page: Page) -> None:
    home = page.url
    for query, fault in [(f"since={SCRIPT}", "is no time"), ("since=1h&until=2h", "empty"), ("growth=0", "a number")]:
        page.goto(f"{home}?{query}")
        require(page.get_by_text(fault).count() and page.title() == "warmfront", f"{query} is not explained")
        require_fits(page, 320)
        page.get_by_role("link", name="Back to the status").click()
        page.get_by_role("heading", name="Capacity").wait_for()


def check_findings(page: Page, rig: Rig) -> None:
    require(not page.get_by_text(re.compile("^optimize would save")).count(), "`optimize` is recommended, but is on")
    require(page.locator("#capacity", has_text="Headroom alone").count(), "the teams have no headroom of their own")
    for _ in range(20):
        with suppress(urllib.error.HTTPError):
            body = {"model": "any", "messages": [{"role": "user", "content": "Hello."}]}
            rig.post("/local/v1/chat/completions", "support", body, {"authorization": f"Bearer {REVOKED_KEY}"})
    page.reload()
    finding = page.locator("#findings li", has_text="got a 401")
    require(finding.count(), "a revoked key raises no finding")
    finding.get_by_role("link", name="example").click()
    page.get_by_text("401").first.wait_for()


def check_keyboard(page: Page) -> None:
    tab_to(page, "nav a[href='?since=all']")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    require(page.locator("[aria-current]").inner_text() == "All", "the range did not change")

    tab_to(page, "input[name=growth]")
    with page.expect_navigation():
        page.keyboard.type("3\n")
    require(page.get_by_text("for 3 times the traffic").count(), "the plan did not grow")

    tab_to(page, "#workloads details:not([open]) summary")
    page.keyboard.press("Enter")
    require(page.locator("details[open] > summary:focus").count(), "a workload did not open")

    page.goto(page.url.split("?")[0])
    tab_to(page, "a[href^=explain]")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    require(page.get_by_text("Miss: ").count(), "the example is not explained")


def tab_to(page: Page, selector: str) -> None:
    for _ in range(200):
        page.keyboard.press("Tab")
        if page.locator(f"{selector}:focus").count():
            return
    require(False, f"the Tab key never reaches {selector}")
