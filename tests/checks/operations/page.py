"""The status page, in Chromium."""

import shutil
from pathlib import Path

from playwright.sync_api import Browser, Page, sync_playwright
from rig import SCRIPT, TOKEN, Rig, require

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def check(rig: Rig, screenshots: Path | None) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        backgrounds = set()
        for name, width, dark in [("light", 1280, False), ("dark", 1280, True), ("phone", 320, False)]:
            page = opened(browser, rig, width, dark)
            backgrounds.add(page.locator("body").evaluate("body => getComputedStyle(body).backgroundColor"))
            if screenshots:
                page.screenshot(path=screenshots / f"{name}.png", full_page=True)
            check_content(page, width)
        require(len(backgrounds) == 2, "light and dark look the same")
        check_keyboard(opened(browser, rig, 1280, False))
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
    require(page.evaluate("document.documentElement.scrollWidth") <= width, f"it is wider than {width} pixels")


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
