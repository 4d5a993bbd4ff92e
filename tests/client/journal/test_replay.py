"""`runmeter replay` and `runmeter journal` on scripts, with no server."""

import gzip
import os
import signal
import stat
import subprocess
import sys

import pytest

import runmeter
from tests.support.server import RUNMETER, eventually

JOB = """
    @runmeter.task
    def extract(day):
        did("extract")
        return {"rows": 3, "password": "hunter2"}

    @runmeter.task
    def clean(batch):
        did("clean")
        return batch["rows"] - 1

    @runmeter.task
    def load(rows):
        did(f"load {rows}")
        fail_until_fixed()

    os.chdir("/")
    with runmeter.run("nightly"):
        load(clean(extract("monday")))
"""


@pytest.fixture
def failed(host):
    run = host.fail(JOB)
    host.executed()
    host.fix()
    return run


def test_the_journal_lists_entries_and_marks_the_last_error(host, failed):
    rows = host.rows("journal", failed[:8])
    assert [(row["entry"], row["type"], row["step"]) for row in rows] == [
        (1, "begin", ""),
        (2, "start", "extract"),
        (3, "finish", "extract"),
        (4, "start", "clean"),
        (5, "finish", "clean"),
        (6, "start", "load"),
        (7, "error", "load"),
        (8, "end", ""),
    ]
    assert [row["entry"] for row in rows if row["last_error"]] == [7]
    shown = host.cli("journal", failed).output
    assert 'raise ValueError("not fixed")' in shown
    assert "hunter2" not in shown + str(rows)


def test_the_journal_shows_the_state_at_an_entry(host, failed):
    assert [
        (row["step"], row["state"], row["result"]) for row in host.rows("journal", failed, "--at", 4)
    ] == [
        ("extract", "finished", {"rows": 3, "password": "***"}),
        ("clean", "in flight", None),
    ]
    assert "has entries 1 to 8" in host.cli("journal", failed, "--at", 9).output


def test_journals_are_private(host, failed):
    assert stat.S_IMODE(host.journals.stat().st_mode) == 0o700
    assert stat.S_IMODE(host.path(failed).stat().st_mode) == 0o600


def test_a_replay_resumes_at_the_error_from_any_folder(host, failed):
    assert host.cli("replay", failed).exit_code == 0
    assert host.executed() == ["load 2"]
    assert "no journal of run" in host.cli("replay", failed).output


def test_a_dry_run_runs_and_changes_nothing(host, failed):
    before = host.path(failed).read_bytes()
    rows = host.rows("replay", failed, "--dry-run")
    assert [tuple(row.values()) for row in rows] == [("extract", "skip"), ("clean", "skip"), ("load", "run")]
    assert runmeter.replay(failed, from_entry=5, dry_run=True).skipped == ["extract"]
    assert runmeter.replay(failed, from_entry=1, dry_run=True).skipped == []
    assert "no entry 9" in host.cli("replay", failed, "--from", 9).output
    assert (host.executed(), list(host.journals.iterdir())) == ([], [host.path(failed)])
    assert host.path(failed).read_bytes() == before


def test_from_goes_back_in_a_replay_too(host, failed):
    (host.folder / "fixed").unlink()
    second = runmeter.replay(failed).run_id
    assert [row["type"] for row in host.rows("journal", second)][1:4] == ["reused", "reused", "start"]
    host.fix()
    assert host.cli("replay", second, "--from", 3).exit_code == 0
    assert (host.executed(), host.live) == (["load 2", "clean", "load 2"], [])


@pytest.mark.parametrize(("choice", "executed"), [("--reuse", ["load 2"]), ("--rerun", ["clean", "load 3"])])
def test_changed_code_stops_the_replay_and_offers_both_ways(host, failed, capfd, choice, executed):
    host.write(JOB.replace("- 1", "- 0"))
    assert host.cli("replay", failed).exit_code == 1
    said = capfd.readouterr().err
    assert "task clean finished before, but its code has changed" in said
    assert "`--reuse clean`" in said and "`--rerun clean`" in said and "Traceback" not in said
    assert host.executed() == []
    assert host.cli("replay", failed, choice, "clean").exit_code == 0
    assert host.executed() == executed


def test_comments_layout_and_fixes_to_the_failed_task_are_no_change(host, failed):
    edited = JOB.replace(
        "def clean(batch):", 'def clean(\n        batch: dict\n    ):\n        """Drop one."""  # why'
    )
    host.write("\n\n" + edited.replace("fail_until_fixed()", "did('mended')"))
    assert runmeter.replay(failed).exit_code == 0
    assert host.executed() == ["load 2", "mended"]


def test_a_change_inside_a_finished_task_is_noticed(host, capfd):
    job = JOB.replace('return batch["rows"] - 1', 'return extract("again")["rows"]')
    run = host.fail(job.replace('extract("monday")', "{}"))
    host.write(job.replace('extract("monday")', "{}").replace('"rows": 3', '"rows": 4'))
    host.fix(), host.executed()
    assert runmeter.replay(run).exit_code == 1
    assert "task extract finished before, but its code has changed" in capfd.readouterr().err
    assert runmeter.replay(run, rerun=["extract"]).exit_code == 0
    assert host.executed() == ["clean", "extract", "load 4"]


def test_kept_journals_are_compressed_and_can_be_played_again(host, failed, monkeypatch):
    monkeypatch.setenv("RUNMETER_KEEP_JOURNALS", "1")
    second = runmeter.replay(failed).run_id
    kept = {path.name: gzip.decompress(path.read_bytes()) for path in (host.journals / "done").iterdir()}
    assert set(kept) == {f"{failed}.journal.gz", f"{second}.journal.gz"} and host.live == []
    assert host.rows("journal", second)[-1]["message"] == "success"
    assert "succeeded" in host.cli("replay", failed).output
    host.executed()
    assert runmeter.replay(second, from_entry=1).exit_code == 0
    assert host.executed() == ["extract", "clean", "load 2"]


def test_keep_journals_is_an_option_of_a_run(host):
    with runmeter.run("job", keep_journals=True) as run:
        runmeter.task(abs)(-1)
    assert host.rows("journal", run.id, "--at", 3)[0]["result"] == 1


def test_a_running_job_and_a_running_replay_cannot_be_replayed(host):
    host.write("""
        with runmeter.run("slow"):
            runmeter.task(lambda: (did("waiting"), sys.stdin.read()))()
    """)
    with subprocess.Popen([sys.executable, host.folder / "job.py"], stdin=subprocess.PIPE) as job:
        eventually(host.executed)
        [run] = host.live
        assert "already running" in host.cli("replay", run).output
        job.terminate()
        job.wait()
    assert [row["message"] for row in host.rows("journal", run)][2:] == ["SIGTERM", "stopped"]
    with subprocess.Popen([*RUNMETER, "replay", run], stdin=subprocess.PIPE) as replay:
        eventually(host.executed)
        for attempt in host.live:
            assert "already being replayed" in host.cli("replay", attempt).output
        replay.send_signal(signal.SIGKILL)
        replay.wait()
        assert "already running" in host.cli("replay", run).output
    eventually(lambda: host.live, [])


def test_a_command_with_a_secret_is_not_recorded_and_must_be_given(host):
    run = host.fail(JOB, "--password", "swordfish")
    assert "swordfish" not in host.path(run).read_text()
    assert "give a command after `--`" in host.cli("replay", run).output
    host.fix()
    assert host.cli("replay", run, "--", sys.executable, host.folder / "job.py").exit_code == 0


def test_a_journal_that_anyone_can_write_gives_no_command(host, failed):
    host.path(failed).chmod(0o666)
    assert "another user could have written" in host.cli("replay", failed).output


def test_a_command_that_does_not_start_the_job_leaves_the_journal(host, failed):
    assert "before starting job nightly" in host.cli("replay", failed, "--", "true").output
    assert "No such file" in host.cli("replay", failed, "--", host.folder / "missing").output
    assert list(host.journals.iterdir()) == [host.path(failed)]


def test_a_job_that_has_another_name_stops_before_repeating_a_task(host, failed):
    host.write(JOB.replace("nightly", "daily"))
    assert "before starting job nightly" in host.cli("replay", failed).output
    assert host.executed() == []


def test_one_of_several_runs_in_a_process_is_replayed_only_when_asked(host):
    run = host.fail(
        """
        step = runmeter.task(lambda day: did(day))
        for day in sys.argv[1:]:
            with runmeter.run("daily", params={"day": day}):
                step(day)
                if day == "tue":
                    fail_until_fixed()
        """,
        *["mon", "tue"],
    )
    host.fix(), host.executed()
    assert "made other runs before this one" in host.cli("replay", run).output
    assert runmeter.replay(run, [sys.executable, host.folder / "job.py", "tue"]).exit_code == 0
    assert (host.executed(), host.live) == ([], [])


def test_a_module_under_exec_that_defines_its_tasks_late_is_replayed(host):
    host.write("""
        os.chdir("/")
        run = runmeter.start("late")
        runmeter.task(lambda: did("once"))()
        fail_until_fixed()
        run.success()
    """)
    command = f'echo $RUNMETER_RUN_ID; "{sys.executable}" -m job'
    wrapper = host.python("-m", "runmeter_cli", "exec", "--", "sh", "-c", command).stdout.strip()
    assert "ValueError: not fixed" in host.rows("journal", wrapper)[-2]["traceback"]
    host.fix()
    assert runmeter.replay(wrapper).exit_code == 0
    assert (host.executed(), host.live) == (["once"], [])


def test_a_full_disk_does_not_fail_the_job_and_the_replay_says_so(host, capfd):
    host.write("""
        import resource, signal
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        make = runmeter.task(lambda size: "x" * size)
        with runmeter.run("full") as run:
            make(1)
            resource.setrlimit(resource.RLIMIT_FSIZE, (5000, -1))
            print(len(make(10_000)), len(make(2)))
            run.failure("on purpose")
    """)
    done = host.python("job.py")
    assert (done.returncode, done.stdout) == (0, "10000 2\n")
    assert "a replay may repeat tasks" in done.stderr
    assert [skipped for _, skipped in runmeter.replay(host.live[0], dry_run=True).calls] == [
        True,
        False,
        True,
    ]
    assert "could not be written" in capfd.readouterr().err


def test_a_folder_that_cannot_be_made_does_not_fail_the_job(host, capsys):
    host.journals.touch()
    with runmeter.run("homeless"):
        assert runmeter.task(os.getpid)() == os.getpid()
    assert "could not journal job 'homeless'" in capsys.readouterr().err


def test_a_job_that_closes_every_descriptor_gets_no_entries_in_its_own_files(host):
    host.write("""
        with runmeter.run("daemon"):
            runmeter.task(abs)(1)
            os.closerange(3, 65536)
            files = [open(f"own{number}", "w+") for number in range(20)]
            runmeter.task(abs)(2)
        sys.exit(sum(os.fstat(file.fileno()).st_size for file in files) > 0)
    """)
    assert host.python("job.py").returncode == 0
