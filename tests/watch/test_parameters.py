"""A failure stays open until the same work succeeds."""

from runmeter_watch.incidents.incident import KEPT_PER_JOB
from tests.watch.rig import DAY, HOUR, run


def summaries(rig):
    return [one["summary"] for one in rig.incidents()]


def send_later(rig, status, *all_params, job="load", **facts):
    rig.wait(HOUR)
    message = "no file" if status == "failure" else None
    rig.send(*(run(job, rig.now, status, message=message, params=params, **facts) for params in all_params))


def test_another_values_success_leaves_it_open_and_says_so(watching):
    rig = watching()
    send_later(rig, "failure", {"customer": "A", "day": 4})
    assert rig.told() == ["load failed"]
    send_later(rig, "success", {"customer": "B", "day": 4}, {"customer": "A", "day": 3}, None)
    assert summaries(rig) == [
        "no file (other work has succeeded since, but this is still open for customer=A, day=4)"
    ]
    rig.restart()
    send_later(rig, "success", {"day": "4", "customer": "A"})
    assert (rig.open(), rig.told()) == ([], ["load failed", "Resolved: load failed"])


def test_each_of_many_failed_values_must_be_redone(watching):
    rig, days = watching(notify=False), [{"day": n} for n in range(3 * KEPT_PER_JOB)]
    send_later(rig, "failure", days[0], id="first")
    send_later(rig, "failure", days[1])
    send_later(rig, "failure", *days[2:])
    rig.restart()
    send_later(rig, "success", *days[2:])
    assert summaries(rig)[0].endswith("still open for day=1; day=0)")
    send_later(rig, "success", None, replay_of="first")
    assert summaries(rig)[0].endswith("still open for day=1)")
    send_later(rig, "success", days[1])
    assert rig.closed() == [("failed", "load", "recovered")]


def test_a_fresh_failure_alerts_although_an_old_one_is_still_open(watching):
    rig = watching()
    for day, status in enumerate(("failure", "failure", "success", "failure", "failure")):
        send_later(rig, status, {"day": day})
        told = rig.told()
    assert (rig.open(), told) == ([("failed", "load")], ["load failed", "load failed"])


def test_a_late_failure_is_quiet_only_if_its_own_work_has_succeeded_since(watching):
    rig = watching()
    send_later(rig, "success", {"customer": "A"})
    send_later(rig, "success", {"customer": "B"})
    rig.send(run("load", rig.now - DAY, "failure", params={"customer": "A"}))
    assert (rig.open(), rig.told()) == ([], [])
    rig.send(run("load", rig.now - DAY, "failure", params={"customer": "C"}))
    assert rig.told() == ["load failed"]


def test_a_job_chooses_which_parameters_count(watching):
    rig = watching(
        '[[jobs]]\nname = "any"\nmatch_parameters = []\n[[jobs]]\nname = "some"\nmatch_parameters = "cust*"'
    )
    for job in ("any", "some"):
        send_later(rig, "failure", {"customer": "A", "day": 1}, job=job)
        send_later(rig, "success", {"customer": "B", "day": 2}, job=job)
    assert rig.open() == [("failed", "some")]
    send_later(rig, "success", {"customer": "A", "day": 3}, job="some")
    assert rig.open() == []


def test_the_command_line_is_not_declared(watching):
    rig = watching(notify=False)
    send_later(rig, "failure", {"command": "load.sh /tmp/a", "customer": "A"}, source="exec")
    send_later(rig, "success", {"command": "load.sh /tmp/a", "customer": "B"}, source="exec")
    assert summaries(rig)[0].endswith("still open for customer=A)")
    send_later(rig, "success", {"command": "load.sh /tmp/b", "customer": "A"}, source="exec")
    assert rig.open() == []


def test_a_schedulers_next_run_resolves_a_failure_but_a_backfill_does_not(watching):
    rig = watching(notify=False)
    for day, status, left in ((5, "failure", 1), (1, "success", 1), (6, "success", 0)):
        send_later(rig, status, {"nominalStartTime": f"2126-03-0{day}T00:00:00Z"}, source="openlineage")
        assert len(rig.open()) == left


def test_a_parent_that_declares_nothing_does_not_vouch_for_its_childs_work(watching):
    rig = watching(notify=False)
    for night, (day, status, left) in enumerate(((4, "failure", 1), (5, "success", 1), (4, "success", 0))):
        rig.wait(DAY)
        rig.send(
            run("night", rig.now, status, id=f"n{night}", took=HOUR),
            run("load", rig.now, status, params={"day": day}, parent_id=f"n{night}"),
        )
        assert rig.open() == [("failed", "load")] * left
