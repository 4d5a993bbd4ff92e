import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote

import msgspec
import pytest
from playwright.sync_api import expect

from tests.support.browser import PATIENCE_MS, chromium, visit
from tests.support.trees import log, record, run, step

expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, site):
    with visit(browser, site) as page:
        yield page


def test_the_overview_leads_to_the_root_cause(page):
    page.goto("/")
    expect(page.locator("#outcomes .bars .point").first).to_be_visible()
    page.goto("/logs")
    page.get_by_role("link", name="deadlock detected: process # waits").click()
    page.get_by_label("Parent runs").get_by_role("link", name="load_warehouse").click()
    expect(page.locator("#cause")).to_contain_text("load_warehouse › facts › fact_sales › insert")  # noqa: RUF001
    expect(page.locator("#cause .log li").nth(-2)).to_contain_text("waiting for a lock")
    expect(page.locator("#tree").get_by_role("img", name="failure")).to_have_count(4)
    expect(page.locator("#explanation")).to_contain_text("It was not slow")


def test_a_run_that_succeeded_shows_what_the_watch_doubts(page, site):
    site.expect("SELECT count() FROM incidents WHERE job = 'bill_customers' AND kind = 'band'", [(1,)])
    page.goto("/runs/bill_customers")
    expect(page.locator("#doubts")).to_contain_text("in the band “critical”")


def test_a_new_server_is_empty_until_a_failure_comes_first(browser, launch):
    server = launch()
    with visit(browser, server) as page:
        for path, text in [
            ("/jobs", "No job has run"),
            ("/runs", "No runs yet"),
            ("/logs", "No run has failed"),
            ("/", "No runs yet"),
        ]:
            page.goto(path)
            expect(page.locator("main")).to_contain_text(text)
        server.python("import runmeter; runmeter.start('nightly').failure('disk full')", EXIT_WAIT=60)
        server.expect("SELECT count() FROM incidents WHERE job = 'nightly'", [(1,)])
        page.reload()
        expect(page.locator("main > section").first).to_contain_text("disk full")
        page.locator("#timeline a.failure").click()
        expect(page.locator("#cause")).to_contain_text("disk full")

        server.settings.token_file("read").write_text("a-new-token\n")
        page.reload()
        expect(page.get_by_role("heading")).to_have_text("Sign in")


def test_signing_in_leaves_no_token_in_the_browser_or_the_log(browser, site):
    token = site.token("read")
    with visit(browser, site, signed_in=False) as page:
        page.goto("/runs?job=sync_crm")
        for attempt in (site.token("send"), token):
            page.get_by_label("Read token").fill(attempt)
            page.keyboard.press("Enter")
            expect(page.locator("main")).to_contain_text(
                "Newest first" if attempt == token else "not the read token"
            )
        assert page.url == f"{site.url}/runs?job=sync_crm"
        [cookie] = page.context.cookies()
        assert (
            cookie["httpOnly"] and cookie["sameSite"] == "Lax" and token not in cookie["value"] + site.output
        )
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_role("heading")).to_have_text("Sign in")

        link = site.cli("open").stdout.strip()
        page.goto(link)
        assert page.url == f"{site.url}/" and token not in link
        page.context.clear_cookies()
        page.goto(link)
        expect(page.get_by_role("alert")).to_contain_text("has been used")


def test_another_site_can_link_to_a_page_but_not_use_the_session(page, site):
    class Elsewhere(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(
                f'<a href="{site.url}/sql?q=SELECT+1">query</a>'
                f'<form method="post" action="{site.url}/sign-out"><button>leave</button></form>'.encode()
            )

    with ThreadingHTTPServer(("127.0.0.1", 0), Elsewhere) as other:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        try:
            home = f"http://127.0.0.1:{other.server_port}/"
            page.goto(home)
            page.get_by_text("leave").click()
            expect(page.get_by_role("alert")).to_contain_text("another site")
            page.goto(home)
            page.get_by_text("query").click()
        finally:
            other.shutdown()
    expect(page.get_by_label("Query")).to_have_value("SELECT 1")
    expect(page.locator("#answer")).to_have_count(0)
    page.get_by_label("Query").press("Control+Enter")
    expect(page.locator("#answer h2")).to_have_text("1 row")
    embedded = {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "image"}
    assert page.request.get("/runs", headers=embedded).status == 401


def test_filters_and_paging_work_by_keyboard_and_live_in_the_url(page, site):
    page.goto("/runs")
    for key in ("Tab", "Enter", "Tab"):  # the link that skips the menu, then the first field
        page.keyboard.press(key)
    page.keyboard.type("sync_crm")
    page.keyboard.press("Enter")
    page.wait_for_url("**/runs?job=sync_crm*")
    seen = page.locator("#runs a.id").all_inner_texts()
    page.get_by_role("link", name="Older").press("Enter")
    page.wait_for_url("**/runs?job=sync_crm&before=*")
    seen += page.locator("#runs a.id").all_inner_texts()
    newest = site.rows(
        "SELECT left(run_id, 8) FROM runs WHERE job = 'sync_crm' ORDER BY started_at DESC LIMIT 100"
    )
    assert seen == [run_id for (run_id,) in newest]


def test_times_are_shown_and_taken_in_the_viewers_zone(browser, site, unique):
    site.send(run(unique, job=unique))  # at 20:26:40 UTC on 28 May 2026
    with visit(browser, site, timezone_id="Asia/Kolkata") as page:
        page.goto(f"/runs?job={unique}")
        expect(page.locator("#runs time")).to_contain_text("01:56:40")
        for moment, rows in (("2026-05-29T01:56", 1), ("2026-05-29T01:57", 0)):
            page.get_by_label("From").fill(moment)
            with page.expect_navigation():
                page.get_by_role("button", name="Filter").click()
            expect(page.get_by_label("From")).to_have_value(moment)
            expect(page.locator("#runs tbody tr")).to_have_count(rows)
        assert "since=2026-05-28T20%3A27" in page.url


def test_a_running_run_is_live_and_keeps_what_the_reader_opened(page, site, unique):
    whole = run(
        unique,
        log("oops", level="error", data='{"traceback": "line 7"}'),
        step("load", 2, 3),
        log("done", 4),
        heartbeat_s=600,
    )
    site.send(msgspec.structs.replace(whole, events=whole.events[:2]))
    page.goto(f"/runs/{unique}")
    page.get_by_text("Traceback").click()
    site.send(whole)
    expect(page.locator("#log-lines")).to_contain_text("done")
    expect(page.locator("#heading")).to_contain_text("6 of 6 events")
    expect(page.get_by_text("line 7")).to_be_visible()
    expect(page.locator("#explanation")).to_contain_text("history")


def test_a_long_log_is_paged_both_ways(page, site, unique):
    site.send(run(unique, *(log(f"line {number}") for number in range(450))))
    page.goto(f"/runs/{unique}")
    for link, first, count in [
        ("Earlier", 50, 200),
        ("Earlier", 0, 50),
        ("Later", 50, 200),
        ("First", 0, 200),
        ("Last", 250, 200),
    ]:
        with page.expect_navigation():
            page.locator("#logs").get_by_role("link", name=link).click()
        assert page.locator("#log-lines .text").all_inner_texts() == [
            f"line {n}" for n in range(first, first + count)
        ]


def test_a_replay_shows_its_chain_its_reused_steps_and_its_journal(page, site, unique):
    entry = [(1, "journal", {"label": "error", "part": 3, "step": "save", "message": "disk full"})]
    site.send(
        run(f"{unique}a", entry, status="failure"),
        run(f"{unique}b", step("fetch", 0, 0, status="reused"), start=20, end=30, replay_of=f"{unique}a"),
    )
    page.goto(f"/runs/{unique}a")
    expect(page.locator("#journal")).to_contain_text("last error")
    page.get_by_role("link", name="resolved by a replay").click()
    expect(page.locator("#attempts li")).to_have_count(2)
    expect(page.locator("#tree .tag")).to_have_text("reused")


def test_text_is_never_markup(page, site, unique):
    text = f'<b class="made">{unique}</b><img src=x onerror=alert(1)><a href="/made">"\''
    meter = [(1, "meter", {"label": text, "count": 1, "bands": msgspec.json.encode({text: [0, 5]}).decode()})]
    parts = step(text, 0, 5, 3), meter, log(text, level="error"), record(text, {text: text})
    site.send(
        run(text, *parts, status="failure", message=text, job=text, project=text),
        run(unique, job=text, parent_id=text),
    )
    name = quote(text, safe="")
    for path in [
        f"/runs/{name}",
        f"/runs?job={name}",
        f"/logs?q={unique}",
        f"/changes?object={name}",
        f"/sql/run_list?job={name}",
        f"/runs?since={name}",
        f"/jobs/{name}",
    ]:
        page.goto(path)
        expect(page.locator("main")).to_contain_text(f'<b class="made">{unique}')
        assert page.locator("main :is(.made, img)").count() == 0, path
    expect(page.locator("#steps .legendtext")).to_contain_text(f'<b class="made">{unique}')


def test_a_job_has_its_charts_and_no_page_is_wider_than_a_phone(browser, site):
    with visit(browser, site, viewport={"width": 360, "height": 700}, color_scheme="dark") as page:
        [latest] = site.request("/api/v1/runs?job=bill_customers&limit=1", scope="read")[1]
        for path in [
            f"/runs/{latest['run_id']}",
            "/runs",
            "/jobs",
            "/logs?q=lock",
            "/changes?value=123",
            "/sql/jobs?since=2020-01-01&until=2200-01-01",
            "/dead-letters",
            "/",
        ]:
            page.goto(path)
            assert page.evaluate("document.documentElement.scrollWidth") == 360, path
        page.goto("/jobs/load_warehouse")
        expect(page.locator("#duration .legendtext")).to_have_text(["success", "failure", "p50", "p95"])
        expect(page.locator("#children .legendtext")).to_contain_text(
            ["dim_customer", "dim_product", "fact_sales"]
        )
        page.goto("/jobs/bill_customers")
        expect(page.locator("#thresholds strong")).to_have_text("critical: from 5%")
        expect(page.locator("#volumes .legendtext")).to_have_count(4)
