"""A job is recorded whatever its folders, its `.env` files and its descriptors are like."""

import os
import sys

import pytest

from runmeter._delivery import disk_usage, segments
from runmeter._delivery.spool import Spool
from runmeter_common.settings import Settings
from runmeter_schemas.events import Event
from tests.support.server import eventually

NOBODY = 65534
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")


def project_from(folder, monkeypatch):
    monkeypatch.chdir(folder)
    return Settings.load().project


@pytest.mark.parametrize(
    "content",
    [
        "# café\nRUNMETER_PROJECT=found\n".encode("latin-1"),
        b"if [ -n x ]; then\nA=1\nfi\nexport RUNMETER_PROJECT=found\n",
        b"\0\xff\xfe\x80 junk\r\nRUNMETER_PROJECT=found\r\n",
        "RUNMETER_PROJECT=found\r\n".encode("utf-16"),
        "A=fo\nRUNMETER_PROJECT=${A}und".encode("utf-8-sig"),
    ],
)
def test_an_env_file_may_hold_anything_else(tmp_path, monkeypatch, capfd, caplog, content):
    (tmp_path / ".env").write_bytes(content)
    assert (project_from(tmp_path, monkeypatch), capfd.readouterr().err, caplog.text) == ("found", "", "")


def linked_by_a_stranger(path):
    path.symlink_to(path.rename(path.with_name("real")))
    os.lchown(path, NOBODY, NOBODY)


def linked_to_a_strangers(path):
    os.chown(path, NOBODY, NOBODY)
    path.symlink_to(path.rename(path.with_name("real")))


@as_root
@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda path: os.chown(path, NOBODY, NOBODY), "outer"),
        (lambda path: path.chmod(0o666), "outer"),
        (lambda path: (path.chmod(0o664), os.chown(path, 0, NOBODY)), "outer"),
        (linked_by_a_stranger, "outer"),
        (linked_to_a_strangers, "outer"),
        (lambda path: (path.unlink(), os.mkfifo(path)), "outer"),
        (lambda path: (path.unlink(), path.mkdir()), "outer"),
        (lambda path: path.chmod(0o664), "inner"),
        (lambda path: path.symlink_to(path.rename(path.with_name("real"))), "inner"),
    ],
)
def test_only_an_env_file_that_no_stranger_controls_is_used(tmp_path, monkeypatch, change, expected):
    (inner := tmp_path / "inner").mkdir()
    (tmp_path / ".env").write_text("RUNMETER_PROJECT=outer")
    (inner / ".env").write_text("RUNMETER_PROJECT=inner")
    change(inner / ".env")
    assert project_from(inner, monkeypatch) == expected


def test_a_job_whose_working_folder_was_deleted_is_recorded(host):
    (host.folder / ".env").write_text("RUNMETER_PROJECT=above")
    script = """
        os.mkdir("gone"), os.chdir("gone"), os.rmdir("../gone")
        runmeter.start(JOB).success()
        os.environ["RUNMETER_HOME"] = "relative"
        runmeter.start(JOB).success()
    """
    host.python(script)
    assert host.rows("status, project") == [("success", "above")] * 2


@as_root
def test_a_job_that_cannot_enter_its_home_sends_from_memory(host):
    script = f"""
        with runmeter.run(JOB) as run:
            os.setuid({NOBODY})
            run.log.info("as another user")
        assert runmeter.flush(60)
        runmeter.start(JOB).success()
    """
    assert "events wait in memory" in host.python(script).stderr
    assert host.rows("status, events_received = events_expected") == [("success", 1)] * 2


CLOSING = """
    import resource, tempfile
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    with runmeter.run(JOB) as run:
        for lines, shipped in [(1, False), (1, True), (3000, False)]:
            for _ in range(lines):
                run.log.info("before")
            assert not shipped or runmeter.flush(60)
            os.closerange(3, 256)
            # So many that they reach the numbers which runmeter had.
            files = [tempfile.TemporaryFile(buffering=0) for _ in range(200)]
            for file in files:
                file.write(b"the job's"), file.seek(4)
            run.log.info("after")
            run.meter("rows").add()
            assert runmeter.flush(60)
            for file in files:
                assert (file.tell(), os.pread(file.fileno(), 99, 0)) == (4, b"the job's")
                file.close()
"""


@pytest.mark.parametrize("route", ["http", "kafka"])
def test_a_job_that_closes_every_descriptor_keeps_its_files_and_its_events(host, request, route):
    settings = {}
    if route == "kafka":
        host.server = request.getfixturevalue("kafka_server")
        settings = {"KAFKA": request.getfixturevalue("kafka")}
    assert host.python(CLOSING, **settings).stderr == ""
    eventually(lambda: host.rows("status, events_received = events_expected"), [("success", 1)])
    assert host.rows("count()", "logs") == [(3005,)]


def test_a_job_may_close_the_socket_of_a_request_that_is_waiting(host, proxy):
    def hold_the_first(_):
        proxy.fail()
        job.stdin.write(b"\n"), job.stdin.flush()
        job.stdout.readline()

    script = """
        import resource, tempfile
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        print(), input()
        with runmeter.run(JOB):
            input()
            os.closerange(3, 256)
            files = [tempfile.TemporaryFile(buffering=0) for _ in range(200)]
            print()
            assert runmeter.flush(60)
            assert {os.fstat(file.fileno()).st_size for file in files} == {0}
    """
    job = host.start_python(script, URL=proxy.url, EXIT_WAIT=60)
    proxy.verdict = hold_the_first
    job.stdin.write(b"\n"), job.stdin.flush()
    assert (job.wait(90), job.stderr.read(), host.rows("status")) == (0, b"", [("success",)])


def test_a_timeout_that_strikes_inside_the_spool_reaches_the_job_and_damages_nothing(host):
    script = """
        import signal
        raised = caught = 0
        def time_out(number, frame):
            global raised
            if frame.f_globals["__name__"].endswith((".spool", ".segments", ".descriptors")):
                raised += 1
                raise TimeoutError
        signal.signal(signal.SIGALRM, time_out)
        with runmeter.run(JOB) as run:
            for number in range(3000):
                try:
                    signal.setitimer(signal.ITIMER_REAL, (1 + number % 199) / 1e6)
                    run.log.info("line")
                    signal.setitimer(signal.ITIMER_REAL, 0)
                except TimeoutError:
                    caught += 1
                if number % 10 == 0:
                    runmeter.flush(0)
        assert raised == caught > 0, (raised, caught)
    """
    assert host.python(script).stderr == ""
    assert host.rows("status") == [("success",)]


def test_a_new_job_does_no_more_work_for_a_longer_backlog(tmp_path):
    def calls_with(waiting):
        folder = tmp_path / str(waiting)
        first = segments.save(folder, "anywhere", b"0 {}\n")
        for number in range(waiting):
            os.link(first, folder / f"{number}{segments.SUFFIX}")
        spool, calls = Spool(folder), []
        sys.setprofile(lambda *call: calls.append(call))
        spool.append(b"#0 {}\n", b"0 {}\n", Event(0, 0, "run_start"))
        spool.seal()
        sys.setprofile(None)
        return len(calls)

    assert calls_with(3000) < 1.1 * calls_with(300)


def test_the_cap_holds_over_many_small_jobs(tmp_path, capfd):
    for _ in range(400):
        spool = Spool(tmp_path, cap=2**20)
        spool.append(b"#0 {}\n", b"0 {}\n", Event(0, 0, "log"))
        spool.seal()
    assert 0.7 < disk_usage.count(tmp_path) / 2**20 < 0.8
