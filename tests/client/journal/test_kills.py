"""A job killed at any entry resumes to the output of a clean run."""

import json
import signal

import pytest

import runmeter

JOB = """
    import dataclasses, datetime, io, json, signal
    from runmeter._journal.writer import JournalWriter

    def die_at(entry, moment, write=JournalWriter._write):
        def dying_write(journal, data, offset):
            n = json.loads(data)["n"]
            if (n, moment) == (entry, "during"):
                write(journal, data[: len(data) // 2], offset)
            elif (n, moment) != (entry, "before"):
                write(journal, data, offset)
            if n == entry:
                os.kill(os.getpid(), signal.SIGKILL)
        JournalWriter._write = dying_write

    if kill := os.environ.get("KILL"):
        die_at(int(kill.split()[0]), kill.split()[1])

    @dataclasses.dataclass
    class Batch:
        day: datetime.date
        rows: tuple

    @runmeter.task
    def extract(day):
        did("extract")
        return Batch(day, (1, 2, 3))

    @runmeter.task
    def scale(row):
        did(f"scale {row}")
        return row * 2.5

    @runmeter.task
    def transform(batch):
        did("transform")
        return {row: scale(row) for row in batch.rows}

    @runmeter.task
    def load(batch, scaled):
        did("load")
        return batch.day, sum(scaled.values())

    with runmeter.run("six"):
        batch = extract(datetime.date(2027, 1, 4))
        scaled = transform(batch)
        Path("output").write_text(repr((batch, scaled, load(batch, scaled))))
"""
OUTPUT = (
    "(Batch(day=datetime.date(2027, 1, 4), rows=(1, 2, 3)), {1: 2.5, 2: 5.0, 3: 7.5}, "
    "(datetime.date(2027, 1, 4), 15.0))"
)
FINISHES_AT = {"extract": 3, "transform": 11, "scale 1": 6, "scale 2": 8, "scale 3": 10, "load": 13}
END = 14


def test_a_clean_run_has_these_entries_and_leaves_nothing(host):
    host.write(JOB)
    assert host.python("job.py").returncode == 0
    assert (host.folder / "output").read_text() == OUTPUT
    assert host.executed() == list(FINISHES_AT)
    assert list(host.journals.iterdir()) == []


@pytest.mark.parametrize(
    ("entry", "moment"),
    [(2, "before"), *((entry, moment) for entry in range(2, END + 1) for moment in ("during", "after"))][:-1],
)
def test_a_replay_executes_exactly_the_tasks_that_had_not_finished(host, entry, moment):
    host.write(JOB)
    assert host.python("job.py", KILL=f"{entry} {moment}").returncode == -signal.SIGKILL
    host.executed()
    (host.folder / "output").unlink(missing_ok=True)
    written = entry if moment == "after" else entry - 1
    assert len(host.rows("journal", host.live[0])) == written

    assert runmeter.replay(host.live[0]).exit_code == 0

    assert (host.folder / "output").read_text() == OUTPUT
    assert host.executed() == [task for task, finish in FINISHES_AT.items() if finish > written]
    assert list(host.journals.iterdir()) == []


def test_a_run_killed_after_its_last_entry_has_succeeded(host):
    run = host.fail(JOB, KILL=f"{END} after")
    assert (host.folder / "output").read_text() == OUTPUT
    with pytest.raises(runmeter.JournalError, match="succeeded"):
        runmeter.replay(run)


def test_replays_that_are_killed_in_turn_lose_nothing(host, monkeypatch):
    first = host.fail(JOB, KILL="8 after")
    attempts = [first]
    for kill in ("2 before", "3 after", "4 after", "7 after"):
        monkeypatch.setenv("KILL", kill)
        done = runmeter.replay(first)
        assert (done.exit_code, done.replay_of) == (128 + signal.SIGKILL, attempts[-1])
        attempts.append(done.run_id)
    assert json.loads(host.path(attempts[-1]).read_text().splitlines()[0])["attempts"] == attempts[:-1]
    monkeypatch.delenv("KILL")

    assert runmeter.replay(first).exit_code == 0

    assert (host.folder / "output").read_text() == OUTPUT
    finished = [task for task in host.executed() if task != "transform"]
    assert finished == ["extract", "scale 1", "scale 2", "scale 3", "load"]
    assert host.live == []
