"""Who may read, and what bad requests get."""

import csv
import gzip
import html
import re
import time
from urllib.parse import quote, urlencode
from urllib.request import Request, urlopen

import pytest

from runmeter_server import sessions
from tests.support.trees import log, record, run

PAGES = [
    "/",
    "/runs",
    "/runs/a",
    "/explain/a",
    "/jobs",
    "/jobs/a",
    "/logs",
    "/changes",
    "/sql",
    "/dead-letters",
]
OTHERS = [
    "/export/run_list",
    "/export?q=SELECT+1",
    "/sql/run_list",
    "/api/v1/queries/run_list",
    "/api/v1/runs",
]


@pytest.mark.parametrize("path", [*PAGES, *OTHERS, "/api/v1/tree?run=a", "/api/v1/sign-in-link"])
def test_nothing_is_read_without_the_read_token(site, path):
    assert (site.request(path, scope=None)[0], site.request(path, scope="send")[0]) == (401, 403)


def test_a_pass_must_be_unaltered_unexpired_and_for_its_purpose(site, monkeypatch):
    def status(cookie):
        name = f"runmeter_session_{site.url.rpartition(':')[2]}"
        return site.request("/runs", scope=None, headers={"Cookie": f"{name}={cookie}"})[0]

    token = site.token("read")
    good = sessions._issue(token, "session")
    assert status(good) == 200
    bad = [
        f"9{good}",
        sessions._issue(token, "link"),
        sessions._issue(site.token("send"), "session"),
        token,
        "é",
    ]
    monkeypatch.setattr(time, "time", lambda: 1e9)
    assert {status(cookie) for cookie in [*bad, sessions._issue(token, "session")]} == {401}


def test_a_link_works_once_however_its_signature_is_spelt(site):
    path = site.request("/api/v1/sign-in-link", scope="read")[1]["path"]
    assert [site.request(link, scope=None)[0] for link in (path, path, f"{path}=")] == [303, 401, 401]


def test_static_files_are_compressed_and_kept_for_good(site):
    page = site.request("/", scope="read")[1]
    addresses = re.findall(r'"(/static/[^"]+\.(?:css|js)\?v=\w+)"', page)
    assert any("plotly" in address for address in addresses)
    for address in addresses:
        with urlopen(Request(site.url + address, headers={"Accept-Encoding": "gzip"})) as answer:
            assert "immutable" in answer.headers["Cache-Control"]
            assert gzip.decompress(answer.read()).decode() == site.request(address, scope=None)[1]
    assert site.request("/static/nothing.js", scope=None)[0] == 404


@pytest.mark.parametrize(
    ("path", "status", "message"),
    [
        ("/runs?since=yesterday", 400, "since must be a time"),
        ("/runs?until=9999-01-01", 400, "until must be a time"),
        ("/runs?status=green", 400, "status must be one of"),
        ("/runs?last=-3d", 400, "last must be a span"),
        ("/logs?level=loud", 400, "level must be one of"),
        ("/logs?before=x", 400, "before must be a whole number"),
        ("/jobs?offset=-1", 400, "offset must be a whole number"),
        ("/runs/nothing-like-it", 404, "no run has an id"),
        ("/jobs/nothing-like-it", 404, "no run of a job named"),
        ("/sql?q=SELECT+((", 400, "Syntax error"),
        ("/sql?q=delete+from+runs", 400, "Syntax error"),
        ("/sql?q=SELECT+nope+FROM+runs", 400, "nope"),
        ("/api/v1/queries/nope", 404, "no query named"),
        ("/api/v1/queries/run_logs", 400, "needs the parameter run_id"),
        ("/api/v1/queries/run_list?colour=red", 400, "has no parameter colour"),
        ("/api/v1/queries/run_list?limit=1e3", 400, "limit must be a whole number"),
    ],
)
def test_a_bad_request_is_explained(site, path, status, message):
    answer = site.request(path, scope="read")
    assert answer[0] == status and message in html.unescape(str(answer[1]))


@pytest.mark.parametrize("text", ["'", "\\", "\\N", "%s {job:String} $1", "\0\n\t", "é💥"])
def test_odd_text_is_only_ever_text(site, unique, text):
    name = unique + text
    site.send(run(name, log(name), record(name, {name: name}), job=name, project=text))
    [line] = site.request(
        "/api/v1/queries/log_search?" + urlencode({"words": name, "job": name, "project": text}), scope="read"
    )[1]
    assert line["run_id"] == name
    paths = [
        f"/runs/{quote(name, safe='')}",
        f"/jobs/{quote(name, safe='')}",
        "/changes?" + urlencode({"value": name}),
    ]
    for path in [*paths, "/sql/run_list?" + urlencode({"job": name})]:
        status, page = site.request(path, scope="read")
        assert status == 200 and f"/runs/{quote(name, safe='')}" in page + path, path


@pytest.mark.parametrize("until", ["1901-01-01", "2250-12-31"])
def test_the_ends_of_time_are_only_empty(site, until):
    for path in ("/?", "/runs?last=99999w&", "/jobs?", "/logs?q=a&last=99999w&"):
        assert site.request(f"{path}until={until}", scope="read")[0] == 200, path


def test_the_console_and_the_command_reach_no_files_and_change_nothing(site, tmp_path):
    secret, written = tmp_path / "secret.txt", tmp_path / "written.txt"
    secret.write_text("private words")
    for query in [
        f"SELECT file('{secret}')",
        f"SELECT * FROM file('{secret}', LineAsString)",
        f"SELECT * FROM url('{site.url}/healthz', LineAsString)",
        f"SELECT 1 INTO OUTFILE '{written}'",
        "SELECT 1 SETTINGS max_execution_time = 0",
        "DROP TABLE events",
        "SELECT number FROM numbers(2000000)",
    ]:
        for path in ("/export?", "/sql?")[: 1 if "numbers" in query else 2]:
            status, page = site.request(path + urlencode({"q": query}), scope="read")
            assert status == 400 and "private words" not in page, query
    assert "not allowed" in site.cli("sql", f"SELECT file('{secret}')", check=False).stderr
    assert not written.exists()


def test_a_syntax_error_speaks_only_of_the_query(site):
    error = site.cli("sql", "SELECT ((", check=False).stderr
    assert "Unmatched parentheses" in error and "formatQuery" not in error


def test_an_export_is_whole_and_safe_in_a_spreadsheet(site, unique):
    records = (record("notes", {"=head": "@SUM(A1)", "n": -n, "list": ["é"]}) for n in range(1200))
    site.send(run(unique, *records))
    text = site.request(f"/export/run_records?run_id={unique}&object=notes", scope="read")[1]
    heading, *rows = csv.reader(text.removeprefix("\ufeff").splitlines())
    assert (heading, len(rows)) == (["'=head", "n", "list"], 1200)
    assert ["'@SUM(A1)", "-7", '["é"]'] in rows


def test_every_panel_shows_sql_that_runs_and_exports(site):
    [latest] = site.request("/api/v1/runs?job=bill_customers&limit=1", scope="read")[1]
    paths = [
        "/",
        "/runs",
        f"/runs/{latest['run_id']}",
        "/jobs",
        "/jobs/load_warehouse",
        "/logs?q=lock",
        "/changes",
        "/changes?value=123",
        "/sql",
        "/dead-letters",
    ]
    pages = "".join(site.request(path, scope="read")[1] for path in paths)
    links = {
        link.partition("?")[0]: html.unescape(link)
        for link in re.findall(r'href="(/(?:sql|export)/[^"]*)"', pages)
    }
    assert len(links) > 30
    for link in links.values():
        status, page = site.request(link, scope="read")
        assert status == 200, (link, page[-3000:])


def test_a_readers_limits_do_not_stay_on_the_connection_that_ingestion_shares(warehouse, reader):
    reader.query("latest_run")
    assert warehouse.select("SELECT getSetting('max_result_rows') AS most") == [{"most": 0}]


def test_pages_work_on_a_clickhouse_server(launch, clickhouse):
    server = launch(CLICKHOUSE=clickhouse)
    server.send(
        run("it's", log("a\\b"), record("notes", {"id": 1}), status="failure"), run("kid", parent_id="it's")
    )
    for path in ("/", "/runs?status=failure", "/runs/it", "/jobs/job", "/logs?q=a%5Cb", "/changes?value=1"):
        status, page = server.request(path, scope="read")
        assert status == 200 and "it%27s" in page, (path, page[-900:])
