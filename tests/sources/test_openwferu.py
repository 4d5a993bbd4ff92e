import json

from tests.sources.support import WORKITEM, facts, utc
from tests.sources.support import journal_entry as entry

ERROR = ":do_apply", WORKITEM, "RuntimeError", "|-\n  exception : no participant\n  lib/engine.rb:12"
BLOCKED = (
    entry("update", 0, "environment", "0")
    + entry("apply", 0, "process-definition", "0", WORKITEM)
    + entry("apply", 1, "participant", "0.0.0", WORKITEM, ref="clerk")
    + entry("reply", 3, "participant", "0.0.0", WORKITEM)
    + entry("reply_to_parent", 3, "participant", "0.0.0", WORKITEM, ref="clerk")
    + entry("apply", 4, "participant", "0.0.1", WORKITEM, ref="manager")
    + entry("error", 5, "participant", "0.0.1", *ERROR)
)


def test_a_blocked_process_is_a_failed_run_with_steps_and_entries(store):
    store.load(BLOCKED, BLOCKED)
    assert store.rows(
        "SELECT job, source_id, status, message, errors, toUnixTimestamp(started_at) FROM runs"
    ) == [
        (
            "Approval",
            "20260314-kibo",
            "failure",
            "RuntimeError: no participant",
            1,
            utc("2026-03-14 02:00").timestamp(),
        )
    ]
    assert store.rows("SELECT step, status, executions, duration_ms FROM steps ORDER BY 1") == [
        ("clerk", "success", 1, 2000),
        ("manager", "failure", 1, 1000),
    ]
    entries = store.rows("SELECT part, label, data FROM events FINAL WHERE kind = 'journal' ORDER BY part")
    assert [entry[:2] for entry in entries[-2:]] == [(6, "apply"), (7, "error")]
    data = json.loads(entries[-1][2])
    assert (data["workitem"], data["traceback"]) == (
        {"amount": 12, "note": "first\n\nsecond\n"},
        "lib/engine.rb:12",
    )


def test_a_replayed_process_ends_well_under_the_same_id(store):
    store.load(BLOCKED)
    mended = entry("reply", 8, "participant", "0.0.1", WORKITEM) + entry(
        "terminate", 9, "process-definition", "0"
    )
    store.load(BLOCKED + mended)
    assert store.rows("SELECT status, duration_ms, errors FROM runs") == [("success", 9000, 1)]
    assert store.rows("SELECT DISTINCT status FROM steps") == [("success",)]


def test_journals_given_one_after_another_keep_their_own_numbers():
    other = BLOCKED.replace("kibo", "maru")
    assert facts(BLOCKED + other)[0] == facts(BLOCKED)[0] | facts(other)[0]


def test_a_journal_copied_with_its_markdown_fence():
    assert facts(f"```yaml\n{BLOCKED}```\n") == facts(BLOCKED)


def test_an_expression_that_may_be_half_written_starts_no_step():
    assert facts(entry("apply", 1, "participant", "0.0.0", ref="cle")) == (set(), ["input, line 1"])


def test_looser_spellings_of_an_expression_id():
    assert facts(BLOCKED.replace("(fei", "( fei").replace(")\n", "))\n")) == facts(BLOCKED)


def test_a_nested_sub_process_stays_in_its_run_and_a_participants_name_can_stand_for_it(store):
    nested = {"wfid": "20260314-kibo.1.0", "ref": "clerk"}
    store.load(
        entry("tlaunch_child", 0, "sequence", "0.0", WORKITEM)
        + entry("apply", 1, "clerk", "0.1", WORKITEM, **nested)
        + entry("reply_to_parent", 3, "clerk", "0.1", WORKITEM, **nested)
    )
    assert store.rows("SELECT source_id, step, s.duration_ms FROM steps AS s JOIN runs USING run_id") == [
        ("20260314-kibo", "subprocess 1.0/clerk", 2000)
    ]


def test_what_does_not_end_a_run(store):
    store.load(
        entry("apply", 0, "sequence", "0.0")
        + entry("terminate", 1, "process-definition", "0", wfid="20260314-kibo.0")
        + entry("error", 2, "sequence", "0.0", ":apply", WORKITEM, "OpenWFE::PausedError"),
        entry("update", 0, "environment", "0", wfid="0"),
    )
    assert store.rows("SELECT ended_at, errors FROM runs") == [(None, 0)]


def test_a_cancelled_process_is_stopped_and_an_old_error_may_lack_its_last_items(store):
    store.load(entry("error", 0, "sequence", "0.0") + entry("cancel", 1, "process-definition", "0"))
    assert store.rows("SELECT status, errors FROM runs") == [("stopped", 1)]


def test_yaml_is_only_ever_data(store):
    marker = store.folder / "ran"
    doubling = "".join(f"\n  a{n}: &a{n} [*a{n - 1}, *a{n - 1}]" for n in range(1, 60))
    odd = "!ruby/object:OpenWFE::InFlowWorkItem \n  attributes: &me\n    :self: *me\n"
    odd += "    text: !binary aGk=\n    password: hunter2"
    refusals = store.load(
        entry("apply", 0, "sequence", "0.0", f"!!python/object/apply:os.mkdir ['{marker}']", odd)
        + entry("update", 1, "sequence", "0.0", f"a0: &a0 x{doubling}")
        + entry("update", 2, "sequence", "0.0", "\n  - " + "- " * 100_000)
        + entry("update", 3, "sequence", "0.0").replace("\n  ", "\n"),
        refused=3,
    )
    assert not marker.exists()
    assert [reason[:30] for _, reason in refusals] == [
        "the entry's aliases expand to ",
        "the entry is nested more than ",
        "not valid YAML: did not find e",
    ]
    ((data,),) = store.rows("SELECT data FROM events WHERE kind = 'journal'")
    assert json.loads(data)["workitem"] == {":self": None, "text": "hi", "password": "***"}
