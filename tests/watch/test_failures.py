"""One incident per cause."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runmeter_examples.history import generate
from runmeter_server.admin.dismissals import dismiss
from runmeter_warehouse.maintenance.delete_tombstoned import delete_tombstoned
from runmeter_warehouse.maintenance.record_copies import BLANK
from runmeter_warehouse.maintenance.tombstones import write_tombstones
from runmeter_watch.findings import RunRef, fingerprint_of, new_finding
from runmeter_watch.incidents.tracker import IncidentTracker
from runmeter_watch.runs import Job
from tests.support.store import put, rows
from tests.watch.rig import DAY, HOUR, IMPORTED, MINUTE, MONDAY, SECOND, later, micros, run


def test_a_job_that_keeps_failing_the_same_way_alerts_once_and_once_on_recovery(watching, hook):
    rig = watching('url = "https://runs.example"')
    for night in range(3):
        rig.wait(DAY)
        rig.send(run("load", rig.now, "failure", message=f"no file 2126-03-0{night}.csv", id=f"a/{night}"))
        assert rig.told() == ["load failed"]
        rig.restart()
    [incident] = rig.incidents()
    assert (incident["occurrences"], incident["run_id"]) == (3, "a/2")
    assert incident["summary"] == "no file 2126-03-02.csv"
    assert "no file 2126-03-00.csv" in hook.taken[0]["message"]
    assert "https://runs.example/runs/a%2F0" in hook.taken[0]["message"]

    rig.wait(DAY)
    rig.send(run("load", rig.now))
    assert rig.told() == ["load failed", "Resolved: load failed"]
    assert (rig.open(), rig.closed()) == ([], [("failed", "load", "recovered")])


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ("no extract for Mon Jan 4", "no extract for Thursday February 18", True),
        ("lost 12 rows after 3.5s", "lost 1,200 rows after 11s", True),
        ("cannot open /tmp/tmpabcdefgh/x", "cannot open /tmp/tmpk_3qwert/x", True),
        (
            "request 3fa85f64-5717-4562-b3fc-2c963f66afa6",
            "request abcdefab-dead-4eef-face-2c963f66afa6",
            True,
        ),
        ("KeyError: 'total'", "KeyError: 'name'", False),
    ],
)
def test_what_counts_as_failing_the_same_way(first, second, same):
    assert (fingerprint_of(first) == fingerprint_of(second)) == same


def test_another_way_of_failing_and_another_context_are_other_incidents(watching):
    rig = watching()
    rig.send(
        run("load", rig.now, "failure", message="disk full", context="prod"),
        run("load", rig.now, "failure", message="no such table", context="prod"),
        run("load", rig.now, "failure", message="disk full", context="test"),
    )
    assert len(rig.open()) == 3
    rig.wait(HOUR)
    rig.send(run("load", rig.now, context="test"))
    assert [one["context"] for one in rig.incidents()] == ["prod", "prod"]


def tree_by_id(now):
    return [
        run("leaf", now, "failure", message="disk full", id="leaf", parent_id="middle"),
        run("middle", now, "failure", message="leaf failed", id="middle", parent_id="top", took=2 * MINUTE),
        run("top", now, "failure", message="middle failed", id="top", took=3 * MINUTE),
    ]


def tree_by_alias(now):
    step = {"kind": "step_start", "step": "call", "alias": "s1"}
    return [
        run("leaf", now, "failure", message="disk full", parent_alias="s1"),
        run("middle", now, "failure", parent_alias="p0", events=[step], took=2 * MINUTE),
        run("top", now, "failure", alias="p0", took=3 * MINUTE),
    ]


@pytest.mark.parametrize("tree", [tree_by_id, tree_by_alias])
@pytest.mark.parametrize("order", [(0, 2, 1), (2, 1, 0)])
def test_a_failed_grandchild_and_its_ancestors_are_one_incident_in_any_order(watching, tree, order):
    rig = watching()
    for position in order:
        rig.send(tree(rig.now)[position])
    [incident] = rig.incidents()
    assert (incident["job"], incident["summary"]) == ("leaf", "disk full (also affects middle, top)")
    assert rig.told() == ["leaf failed"]


@given(st.data())
def test_any_tree_of_failures_has_one_incident_for_each_leaf(warehouse, data):
    size = data.draw(st.integers(2, 9))
    parents = {str(n): str(data.draw(st.integers(0, n - 1))) for n in range(1, size)}
    incidents, arrived = IncidentTracker(warehouse, MONDAY), set()

    def ancestors(name, known):
        parent = parents.get(name)
        return {parent, *(ancestors(parent, known) if parent in known else ())} if parent else set()

    for name in data.draw(st.permutations(["0", *parents])):
        arrived.add(name)
        above = frozenset(ancestors(name, arrived))
        incidents.report(
            new_finding("failed", RunRef(Job(None, name), MONDAY, MONDAY, name, frozenset([name]), above), "")
        )
    found = {one.job: {each.ref.run_id for each in one.findings} for one in incidents.open.values()}
    assert found == {leaf: {leaf, *ancestors(leaf, arrived)} for leaf in arrived - set(parents.values())}


def test_a_late_middle_run_ties_every_incident_below_it_to_the_top(warehouse):
    """One job's incident already holds the top, through another of its runs."""
    incidents = IncidentTracker(warehouse, MONDAY)
    for name, job, above in [
        ("top", "top", ()),
        ("a1", "a", ("top",)),
        ("a2", "a", ("middle",)),
        ("b", "b", ("middle",)),
        ("middle", "middle", ("top",)),
    ]:
        ref = RunRef(Job(None, job), MONDAY, MONDAY, name, frozenset([name]), frozenset(above))
        incidents.report(new_finding("failed", ref, ""))
    found = {one.job: {each.ref.run_id for each in one.findings} for one in incidents.open.values()}
    assert found == {"a": {"a1", "a2", "middle", "top"}, "b": {"b", "middle", "top"}}


def test_the_work_for_each_failed_child_does_not_grow_with_its_siblings(warehouse, monkeypatch):
    def failed(name, *above):
        ref = RunRef(Job(None, name), MONDAY, MONDAY, name, frozenset([name]), frozenset(above))
        return new_finding("failed", ref, "")

    comparisons, is_below = [], RunRef.is_below
    monkeypatch.setattr(RunRef, "is_below", lambda *pair: comparisons.append(1) or is_below(*pair))
    incidents, children = IncidentTracker(warehouse, MONDAY), [failed(f"child{n}", "top") for n in range(500)]
    for one in (failed("top"), *children):
        incidents.report(one)
    assert [one.summary for one in incidents.open.values()] == [" (also affects top)"] * len(children)
    for one in children:
        incidents.withdraw(one.ref.run_id, {one.key}, quietly=False)
    assert [one.job for one in incidents.open.values()] == ["top"]
    assert len(comparisons) < 50 * len(children)


def test_a_cause_that_arrives_after_its_parent_was_announced_alerts_no_more(watching):
    rig = watching()
    leaf, middle, top = tree_by_id(rig.now)
    rig.send(top, middle)
    assert rig.told() == ["middle failed"]
    rig.send(leaf)
    assert (rig.open(), rig.told()) == ([("failed", "leaf")], ["middle failed"])


def test_a_tree_recovers_when_its_top_succeeds(watching):
    rig = watching()
    rig.send(*tree_by_id(rig.now))
    rig.wait(HOUR)
    rig.send(run("leaf", rig.now))
    assert rig.open() == [("failed", "leaf")]
    rig.send(run("top", rig.now))
    assert rig.open() == []


def test_a_killed_child_explains_its_parents_failure_unless_it_turns_up(watching):
    rig = watching()
    child = run("child", rig.now, None, heartbeat_s=15, parent_id="p")
    rig.send(child, run("parent", rig.now, "failure", message="child died", id="p"))
    rig.wait(2 * MINUTE)
    assert rig.open() == [("lost", "child")]
    rig.send(later(child, rig.now, status="success"))
    assert rig.open() == [("failed", "parent")]


def test_a_reason_that_arrives_late_is_shown_and_alerts_no_more(watching):
    rig = watching()
    rig.send(failed := run("load", rig.now, "failure"))
    assert rig.told() == ["load failed"]
    rig.send(later(failed, rig.now, "log", level="error", message="ORA-01017: logon denied"))
    assert [one["summary"] for one in rig.incidents()] == ["ORA-01017: logon denied"]
    assert rig.told() == ["load failed"]


def test_other_work_of_the_same_job_resolves_nothing_but_a_retry_does(watching):
    rig = watching()
    rig.send(run("copy", rig.now, "failure", params={"table": "a"}, parent_id="p"))
    rig.wait(5 * MINUTE)
    rig.send(
        run("copy", rig.now, params={"table": "b"}, parent_id="p"),
        run("copy", rig.now, params={"table": "c"}, took=5.5 * MINUTE),
    )
    assert rig.open() == [("failed", "copy")]
    rig.send(run("copy", rig.now, params={"table": "a"}, parent_id="p"))
    assert rig.open() == []


def test_a_successful_replay_resolves_the_failure(watching):
    rig = watching()
    rig.send(run("load", rig.now, "failure", id="first", params={"day": 1}))
    rig.send(run("load", rig.now, replay_of="first"))
    assert rig.closed() == [("failed", "load", "recovered")]


def test_a_failure_that_arrives_after_the_success_that_followed_it_alerts_nobody(watching):
    rig = watching()
    rig.send(run("load", rig.now))
    rig.send(run("load", rig.now - HOUR, "failure"))
    assert (rig.open(), rig.told()) == ([], [])


def test_importing_old_history_alerts_nobody(watching):
    rig = watching('[[jobs]]\nname = "*"\ntime_limit = "10s"')
    rig.send(
        *(
            run(f"job{n}", rig.now - 3 * DAY, status, details=IMPORTED)
            for n, status in enumerate(("failure", None, "success"))
        )
    )
    rig.wait(2 * DAY)
    assert (rig.open(), rig.told()) == ([], [])


def test_a_new_store_that_reads_an_old_topic_alerts_nobody(watching):
    rig = watching()
    rig.send(run("load", rig.now - 9 * DAY, "failure"), at=rig.now - 9 * DAY)
    assert rig.open() == []


def test_a_backlog_is_judged_by_when_it_was_received_however_late_it_is_stored(watching):
    rig = watching()
    received = rig.now + HOUR
    rig.close()
    rig.now += 3 * DAY
    put(rig.warehouse, run("load", received, "failure"), at=micros(received))
    rig.restart()
    assert rig.open() == [("failed", "load"), ("lag", "")]


def test_a_dismissed_incident_stays_closed_until_the_job_fails_again(watching):
    rig = watching()
    rig.send(failed := run("load", rig.now, "failure", message="disk full"))
    dismiss(rig.warehouse, {rig.incidents()[0]["id"]})
    rig.send(later(failed, rig.now, "log", level="info", message="goodbye"))
    assert (rig.open(), rig.told()) == ([], [])
    rig.send(run("load", rig.now, "failure", message="disk full"))
    assert (rig.open(), rig.told()) == ([("failed", "load")], ["load failed"])


def test_an_erased_run_leaves_no_incident_behind(watching):
    rig = watching()
    rig.send(run("load", rig.now, "failure", message="patient 17 is ill", id="gone"))
    write_tombstones(rig.warehouse, "run", [{"run_id": "gone"}], micros(rig.now))
    delete_tombstoned(rig.warehouse)
    assert rig.told() == []
    assert rows(rig.warehouse, "SELECT count() FROM incident_records") == [(0,)]


def test_a_failure_whose_message_is_erased_alerts_no_more(watching):
    rig = watching()
    rig.send(failed := run("load", rig.now, "failure", message="patient 17 is ill"))
    assert rig.told() == ["load failed"]
    rig.send(later(failed, rig.now, status="failure", message=BLANK))
    assert ([one["summary"] for one in rig.incidents()], rig.told()) == ([BLANK], ["load failed"])


def test_a_stop_alerts_unless_a_person_made_it_at_a_terminal_or_the_job_chooses(watching):
    rig = watching(
        '[[jobs]]\nname = "strict*"\nalert_on_stopped = true\n'
        '[[jobs]]\nname = "lax*"\nalert_on_stopped = false'
    )
    for job in ("plain", "strict", "lax"):
        by_hand = run(f"{job} by hand", rig.now, None)
        rig.send(
            run(job, rig.now, "stopped"), by_hand, later(by_hand, rig.now, status="stopped", label="terminal")
        )
    assert rig.open() == [("stopped", "plain"), ("stopped", "strict"), ("stopped", "strict by hand")]


def test_a_muted_job_alerts_nobody(watching):
    rig = watching('[[jobs]]\nname = "try_*"\nmute = true')
    rig.send(run("try_1", rig.now, "failure"))
    assert rig.open() == []


def test_only_an_imported_run_can_be_history(watching):
    rig, live = watching(), ("custom", "exec", "openlineage", "python")
    late = rig.now - 25 * HOUR
    rig.send(
        *(run(source, late, "failure", source=source) for source in (*live, "hop", "talend")),
        run("lineage file", late, "failure", source="openlineage", details=IMPORTED),
        run("recent import", rig.now - HOUR, "failure", details=IMPORTED),
    )
    assert rig.open() == [("failed", job) for job in (*live, "recent import")]


def test_the_demos_earlier_nights_are_history(watching):
    rig = watching(notify=False)
    rig.send(*(one for one in generate(rig.now) if one.events[-1].ts < micros(rig.now - DAY)))
    assert rows(rig.warehouse, "SELECT count() > 0 FROM runs WHERE status = 'failure'") == [(1,)]
    assert rows(rig.warehouse, "SELECT job FROM incidents") == []


def test_a_failure_that_claims_to_end_years_ahead_can_still_be_mended(watching):
    rig = watching()
    rig.send(run("load", rig.now + 900 * DAY, "failure", took=900 * DAY))
    rig.wait(HOUR)
    rig.send(run("load", rig.now))
    assert rig.closed() == [("failed", "load", "recovered")]


def test_many_incidents_at_once_make_one_message(watching, hook):
    rig = watching()
    rig.send(
        *(run(f"job{n}", rig.now - n * SECOND, "failure", message="database is down") for n in range(30))
    )
    assert rig.told() == ["runmeter: 30 incidents opened"]
    assert all(f"job{n} failed" in hook.taken[0]["message"] for n in range(30))
