"""What the server learns of journals and replays."""

import json

JOB = """
    @runmeter.task
    def extract(region):
        runmeter.meter("read").add(40)
        return "a private result"

    @runmeter.task
    def load(text):
        fail_until_fixed()

    with runmeter.run("outlined"):
        load(extract("a private argument"))
"""
FEI = "!ruby/OpenWFE::FlowExpressionId\n  s: (fei 0.9.18 engine field:__definition Review 0 {} {})"


def test_a_replay_is_linked_and_counts_nothing_twice(host, server):
    connected = {
        "RUNMETER_URL": server.url,
        "RUNMETER_TOKEN": server.token("send"),
        "RUNMETER_EXIT_WAIT": "60",
    }
    first = host.fail(JOB, **connected)
    host.fix()
    assert host.python("-m", "runmeter_cli", "replay", first, **connected).returncode == 0

    [(second, status)] = server.rows(f"SELECT run_id, status FROM runs WHERE replay_of = '{first}'")
    both = f"run_id IN ('{first}', '{second}')"
    assert status == "success"
    assert server.rows(
        f"SELECT step, status, duration_ms IS NULL FROM steps WHERE run_id = '{second}' ORDER BY step"
    ) == [("extract", "reused", 1), ("load", "success", 0)]
    assert server.rows(f"SELECT sum(count) FROM meters WHERE {both}") == [(40,)]
    assert "resolved" in server.cli("show", first).stdout

    shown = server.cli("journal", first[:8], "--format", "json").stdout
    assert [(row["entry"], row["type"], row["step"], row["last_error"]) for row in json.loads(shown)] == [
        (1, "begin", "", False),
        (2, "start", "extract", False),
        (3, "finish", "extract", False),
        (4, "start", "load", False),
        (5, "error", "load", True),
        (6, "end", "", False),
    ]
    outline = server.request(f"/api/v1/queries/journal_entries?run_id={first}&after=0&limit=9", scope="read")
    assert "in fail_until_fixed" in shown and "private" not in str(outline)
    states = json.loads(server.cli("journal", second, "--at", 3, "--format", "json").stdout)
    assert [(row["step"], row["state"]) for row in states] == [("extract", "reused"), ("load", "in flight")]


def test_an_imported_journal_can_be_browsed_and_not_replayed(server, tmp_path, unique):
    def entry(second, kind, expression, *more):
        workitem = f"!ruby/object:OpenWFE::InFlowWorkItem\n  attributes:\n    at: {second}"
        time, fei = f"2008-05-29 10:00:0{second}.000000 +09:00", FEI.format(unique, expression)
        items = [f":{kind}", time, fei, *more[:1], workitem, *more[1:]]
        return "--- \n" + "".join(f"- {item}\n" for item in items)

    generated = [
        entry(1, "apply", "sleep 0.0.0"),
        entry(2, "reply_to_parent", "sleep 0.0.0"),
        entry(3, "apply", "print 0.0.1"),
        entry(4, "error", "print 0.0.1", ":do_apply", "RuntimeError", '"no printer\\nprint.rb:7"'),
    ]
    (tmp_path / f"{unique}.journal").write_text("".join(generated))
    server.cli("import", tmp_path / f"{unique}.journal")
    [(run,)] = server.rows(f"SELECT run_id FROM runs WHERE source_id = '{unique}'")

    assert (
        "Last error, at entry 4: RuntimeError: no printer\n  print.rb:7" in server.cli("journal", run).stdout
    )
    states = json.loads(server.cli("journal", run, "--at", 3, "--format", "json").stdout)
    assert [(row["step"], row["state"], row["result"]) for row in states] == [
        ("sleep 0.0.0", "finished", {"at": 2}),
        ("print 0.0.1", "in flight", None),
    ]
    assert "only Python jobs with tasks can be replayed" in server.cli("replay", run, check=False).stderr
