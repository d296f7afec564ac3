"""The built site, in a real browser with no network."""

import shutil
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from errandry_statemachines import LEASE, RUN, SESSION, TASK

ROOT = Path(__file__).resolve().parents[2]
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
MACHINE_PAGES = {"run": RUN, "task": TASK, "lease": LEASE, "session": SESSION}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    for module in ("material", "mkdocstrings", "pygraphviz"):
        pytest.importorskip(module, reason="the site needs the `docs` extra")
    folder = tmp_path_factory.mktemp("site")
    build = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", folder]
    done = subprocess.run(build, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder


@pytest.fixture(scope="module")
def address(site):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api", reason="the browser tests need the `docs` extra")
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if chromium is None:
        pytest.skip("there is no chromium on PATH")
    with (
        api.sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium, args=FLAGS) as opened,
    ):
        yield opened


@pytest.fixture
def page(browser, address):
    """A test fails if the site asks another host for anything, or one of its scripts throws."""
    faults = []

    def refuse(route):
        faults.append(route.request.url)
        route.abort()

    with browser.new_context(base_url=address) as context:
        context.route(lambda url: not url.startswith(address), refuse)
        context.on("weberror", lambda error: faults.append(error.error))
        yield context.new_page()
    assert faults == []


def test_no_include_is_left_unexpanded(site):
    pages = list(site.rglob("*.html"))
    assert len(pages) > 30
    assert [page for page in pages if "<!-- include:" in page.read_text("utf-8")] == []


@pytest.mark.parametrize("name", MACHINE_PAGES)
def test_a_machine_is_drawn_and_offers_its_first_steps(page, name):
    machine = MACHINE_PAGES[name]
    page.goto(f"spec/{name}.html")
    assert page.locator(".machine svg").bounding_box()["height"] > 200
    assert sorted(page.locator(".machine .node text").all_text_contents()) == sorted(machine.states)
    assert set(page.locator(".machine .edge text").all_text_contents()) == {f" {s.trigger} " for s in machine.steps}
    offered = page.locator(".triggers button:visible span").all_inner_texts()
    assert offered == [f"{step.trigger} → {step.target}" for step in machine.steps if step.source == machine.initial[0]]


def test_clicking_triggers_steps_through_a_machine(page):
    page.goto("spec/run.html")
    for trigger, state in [("start", "active"), ("wait", "waiting"), ("cancel", "cancelling"), ("settle", "timed_out")]:
        page.get_by_role("button", name=f"{trigger} → {state}").click()
        assert page.locator(".node.current text").text_content() == state
    assert page.locator(".trail").inner_text().endswith("cancelling settle → timed_out is terminal.")
    assert page.locator(".triggers button:visible").count() == 0
    page.get_by_role("button", name="queued", exact=True).click()
    assert page.locator(".trail").inner_text() == "queued"


@pytest.mark.parametrize(
    ("name", "story"),
    [
        ("rules", ["spawn", "completion: pending", "reply", "run lost (restart)", "task lost", "reply"]),
        ("continuations", ["spawn", "status: pending", "reply", "completion: pending", "reply"]),
        ("session", ["spawn", "/stop", "completion: held", "stopped", "message", "lease", "consumed"]),
    ],
)
def test_sequence_diagrams_tell_their_story(page, name, story):
    page.goto(f"spec/{name}.html")
    labels = iter(page.locator(".sequence span:visible").all_inner_texts())
    assert all(label in labels for label in story)


def test_search_finds_a_page(page):
    page.goto("index.html")
    page.get_by_role("textbox", name="Search").press_sequentially("nothing_to_wait_for")
    page.locator(".md-search-result__link[href*='spec/tools.html']").first.click()
    page.wait_for_url("**/spec/tools.html*")
    assert page.locator("h1").inner_text().startswith("Tools")


def test_a_requirement_leads_to_its_case_and_back(page):
    page.goto("spec/tools.html")
    page.locator("#YIELD-3 a").first.click()
    page.locator(".requirement:target").get_by_role("link", name="YIELD-3").click()
    assert page.locator("#YIELD-3:target").inner_text().startswith("YIELD-3 A yield")


@pytest.mark.parametrize("name", ["quickstart", "coverage", "spec/run", "spec/session", "spec/tools", "reference/api"])
def test_a_page_fits_a_phone(page, name):
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(f"{name}.html")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
