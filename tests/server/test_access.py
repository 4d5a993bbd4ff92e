"""What each token may do, and what a query may not."""

import pytest

from runmeter_common.settings import SettingError, Settings
from runmeter_server.app import server_app
from runmeter_server.tokens import SCOPES, Tokens

OPEN = {"/healthz", "/readyz", "/sign-in", "/sign-out"}
SENDING = ("/api/v1/events", "/api/v1/refused", "/api/v1/raw/", "/api/v1/lineage")
ADMIN = (
    "erase",
    "erase-record",
    "rebuild",
    "retention",
    "dead-letters/retry",
    "dead-letters/discard",
    "doctor",
)


def test_the_send_token_and_no_token_can_read_nothing_on_any_route(server, warehouse):
    routes = server_app(warehouse.settings, warehouse, Tokens(warehouse.settings)).app.routes
    asked = [
        (
            route.path_format.format_map(dict.fromkeys(route.param_convertors, "x")),
            b"{}" if method == "POST" else None,
        )
        for route in routes
        for method in getattr(route, "methods", None) or ()
        if route.path not in OPEN and not route.path.startswith("/static")
    ]
    assert len(asked) > 20
    for path, body in asked:
        assert server.request(path, body, None)[0] in (303, 401), path
        other = "read" if path.startswith(SENDING) else "send"
        assert server.request(path, body, other)[0] == 403, path


def test_only_the_admin_token_changes_or_copies_the_store(server):
    assert {server.request(f"/api/v1/{path}", {}, "read")[0] for path in ADMIN} == {403}
    assert server.request("/api/v1/backup", scope="read")[0] == 403
    assert server.request("/api/v1/erase", {"run_id": "x"}, "admin")[0] == 400


def test_a_wrong_token_is_not_echoed_and_none_is_logged(server):
    for given in ("Bearer wrong-guess", "Bearer ", "Bearer \xe9", f"Basic {server.token('read')}"):
        status, answer = server.request("/api/v1/sql", b"SELECT 1", None, {"Authorization": given})
        assert status == 401
        assert "wrong-guess" not in answer["error"]
    assert not any(server.token(scope) in server.output for scope in SCOPES)


def test_a_stored_token_goes_only_to_the_server_that_made_it(server):
    assert server.settings.token("read") == server.token("read")
    assert server.settings.override(URL="http://127.0.0.1:1").token("read") is None


def test_tokens_from_the_environment_may_overlap_in_time_but_not_in_scope(tmp_path):
    settings = Settings({"HOME": str(tmp_path), "SEND_TOKEN": "new,old"})
    assert [Tokens(settings).allows(token, "send") for token in ("new", "old", "", ",")] == [
        True,
        True,
        False,
        False,
    ]
    with pytest.raises(SettingError, match="change it there"):
        Tokens(settings).rotate("send")
    with pytest.raises(SettingError, match="must differ"):
        Tokens(settings.override(READ_TOKEN="old"))


@pytest.mark.parametrize(
    "query",
    [
        "SELECT file('{private}')",
        "SELECT * FROM file('{private}', LineAsString)",
        "SELECT * FROM FILE('{private}', LineAsString)",
        "SELECT * FROM '{private}'",
        "SELECT * FROM `{private}`",
        "SELECT (SELECT * FROM view(SELECT file('{private}')))",
        "SELECT arrayMap(file, ['{private}'])",
        "SELECT * APPLY(file) FROM (SELECT '{private}')",
        "SELECT * APPLY(x -> file(x)) FROM (SELECT '{private}')",
        "SELECT * REPLACE (file('{private}') AS dummy) FROM system.one",
        "SELECT * FROM url('{url}/healthz', LineAsString)",
        "SELECT 1 INTO OUTFILE '{written}'",
        "SELECT 1) INTO OUTFILE '{written}' --",
        "INSERT INTO FUNCTION file('{written}') SELECT 1",
        "SELECT 1; DROP TABLE events",
        "DROP TABLE events",
        "ALTER TABLE events DELETE WHERE 1",
        "SET readonly = 0",
        "SELECT 1 SETTINGS readonly = 0",
        "SELECT * FROM (SELECT 1 SETTINGS max_memory_usage = 0)",
        "SELECT * FROM system.processes",
        'SELECT * FROM `system`."server_settings"',
        "SELECT * FROM merge('system', '^disks$')",
        "SELECT * FROM (EXPLAIN SELECT * FROM system.disks)",
        "SELECT number FROM numbers(2000000)",
        "SELECT repeat(char(1), 1000000) FROM numbers(23)",
        "SELECT " + "(" * 5000 + "1" + ")" * 5000,
    ],
    ids=lambda query: query[:60],
)
def test_a_query_can_only_read_runmeters_data(server, tmp_path, query):
    (private := tmp_path / "private.csv").write_text("private-words\n")
    written = tmp_path / "written.csv"
    body = query.format(private=private, written=written, url=server.url).encode()
    status, answer = server.request("/api/v1/sql", body, "read")
    assert (status, "private-words" in str(answer), written.exists()) == (400, False, False), answer


def test_ordinary_queries_pass_the_sandbox(server):
    assert ("runs",) in server.rows("show tables")
    assert server.rows("WITH 'file(' AS a -- a comment\nSELECT a, 2 FROM numbers(1);") == [("file(", 2)]
    assert server.rows("DESCRIBE logs")[0][0] == "run_id"
