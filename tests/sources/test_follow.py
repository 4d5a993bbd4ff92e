import os
import signal
import time

import pytest

from runmeter_common.settings import Settings
from runmeter_sources.importing.follow import FileFollower
from runmeter_sources.importing.session import Options, Session
from tests.sources.support import lines, log, meter
from tests.sources.test_hop import write_execution
from tests.support.server import Process


class Recorder(Session):
    def __init__(self, home):
        super().__init__(Options(Settings({"HOME": str(home)}), "UTC", follow=True))
        self.sent = []

    def deliver(self, messages, refusals, origin):
        assert refusals == []
        self.sent += [event for message in messages for event in message.events]


@pytest.fixture
def follow(tmp_path):
    """Start following, and get a function that returns the events sent since it was last called."""

    def follow(path):
        session = Recorder(tmp_path / "home")
        follower = FileFollower(session, path)

        def news():
            session.sent = []
            follower.poll()
            follower.poll()
            return session.sent

        return news

    return follow


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def counts(events):
    return [event.count for event in events]


def test_half_written_rows_wait_for_their_ends(follow, tmp_path):
    news = follow(path := tmp_path / "logs_file.txt")
    assert news() == []
    text = lines(log("first"), log("second\nline"))
    for piece, messages in (text[:-12], ["first"]), (text[-12:-2], []), (text[-2:], ["second\nline"]):
        append(path, piece)
        assert [(event.message, event.code) for event in news()] == [(one, 42) for one in messages]


def test_rotation_by_renaming_and_by_truncating(follow, tmp_path):
    append(path := tmp_path / "meter_file.txt", lines(meter(1)))
    news = follow(path)
    assert counts(news()) == [1]
    append(path, lines(meter(2)))
    path.rename(tmp_path / "meter_file.txt.1")
    append(path, lines(meter(3)))
    assert counts(news()) == [2, 3]
    path.write_text(lines(meter(4), meter(5)))
    assert counts(news()) == [4, 5]


def test_a_restart_sends_only_what_is_new_and_goes_on_counting_identical_rows(follow, tmp_path):
    append(path := tmp_path / "meter_file.txt", lines(meter(1)))
    (first,) = follow(path)()
    append(path, lines(meter(1)))
    (second,) = follow(path)()
    assert first.seq != second.seq
    append(path, lines(meter(2)))
    path.rename(tmp_path / "meter_file.txt.1")
    append(path, lines(meter(3)))
    assert {2, 3} <= set(counts(follow(path)()))


def test_a_folder_gains_files_and_hop_rewrites_its_state(follow, tmp_path):
    news = follow(root := tmp_path / "logs")
    folder = write_execution(
        root, "Pipeline", "orders", None, {"executionEndDate": None, "statusDescription": "Running"}
    )

    def settled_news():
        for path in folder.iterdir():
            os.utime(path, (time.time() - 10,) * 2)
        return {event.kind for event in news()}

    assert "run_end" not in settled_news()
    (state := folder / "state.json").write_text(state.read_text().replace("Running", "Finished"))
    append(root / "meter_file.txt", lines(meter(1)))
    assert {"run_end", "meter"} <= settled_news()
    assert news() == []


def test_the_command_survives_being_killed(server, tmp_path, unique):
    row = lines(meter(1, job=unique))
    append(path := tmp_path / "meter_file.txt", row)
    settings = {"URL": server.url, "TOKEN": server.token("send")}
    query = f"SELECT count FROM meters JOIN runs USING run_id WHERE job = '{unique}'"
    for total, number in (2, signal.SIGKILL), (4, signal.SIGTERM):
        follower = Process(tmp_path / "home", "import", "--follow", str(path), **settings).start()
        try:
            server.expect(query, [(total - 1,)])
            append(path, row)
            server.expect(query, [(total,)])
        finally:
            code = follower.stop(number)
        append(path, row)
    assert code == 0
    assert "accepted, 0 refused" in follower.output
