import os
import stat
import time

import pytest

from runmeter._delivery import segments
from runmeter._delivery.spool import Spool
from runmeter._delivery.uploader import SegmentUploader
from runmeter_common.settings import Settings
from runmeter_schemas.events import Event
from tests.support.server import RUNMETER, eventually

JOB = """
    with runmeter.run(JOB) as run:
        for number in range(3000):
            run.log.info("line %d", number)
"""
WHOLE = [("success", 3002, 3002)]
COUNTS = "status, events_received, events_expected"
USUAL = {"EXIT_WAIT": ""}


@pytest.mark.parametrize("format", ["json", "avro"])
def test_a_job_arrives_whole_over_http(host, format):
    done = host.python(JOB, FORMAT=format)
    assert (host.rows(COUNTS), host.spooled(), done.stderr) == (WHOLE, [], "")


@pytest.mark.parametrize("format", ["json", "avro"])
def test_a_job_arrives_whole_through_kafka(host, kafka, kafka_server, format):
    host.server = kafka_server
    done = host.python(JOB, FORMAT=format, KAFKA=kafka)
    assert (host.spooled(), done.stderr) == ([], "")
    eventually(lambda: host.rows(COUNTS), WHOLE)


def test_with_kafka_down_events_wait_in_the_spool(host, gate):
    done = host.python(JOB, KAFKA=gate.url.removeprefix("http://"), **USUAL)
    assert "3,002 events are pending" in done.stderr


@pytest.mark.parametrize(("extra", "library"), [("kafka", "confluent_kafka"), ("avro", "fastavro")])
def test_without_an_extra_events_wait_in_the_spool_until_it_is_installed(host, request, extra, library):
    if extra == "kafka":
        host.server = request.getfixturevalue("kafka_server")
    host.settings |= {"KAFKA": request.getfixturevalue("kafka")} if extra == "kafka" else {"FORMAT": "avro"}

    done = host.python(
        f"\n    sys.modules[{library!r}] = None{JOB}    print(runmeter.flush(600))", EXIT_WAIT=600
    )

    [line] = done.stderr.splitlines()
    assert (done.stdout, f"pip install '.[{extra}]'" in line, host.rows(COUNTS)) == (b"False\n", True, [])
    assert host.python("runmeter.start('other').success()").stderr == ""
    eventually(lambda: host.rows(COUNTS), WHOLE)
    assert host.spooled() == []


def test_after_an_outage_the_next_job_ships_the_backlog(host, gate):
    [line] = host.python(JOB, **USUAL).stderr.splitlines()
    assert "3,002 events are pending" in line
    assert {stat.S_IMODE(path.stat().st_mode) for path in host.home.rglob("*")} == {0o600, 0o700}
    gate.open()
    gate.lose_answers = 1
    host.python("runmeter.start('other').success()")
    assert (host.rows(COUNTS), host.spooled()) == (WHOLE, [])


def test_a_running_job_resumes_when_the_server_returns(host, gate):
    host.start_python(JOB + "    runmeter.flush()\n    print('ready')\n    input()")
    gate.open()
    eventually(lambda: host.rows(COUNTS), WHOLE)


def test_concurrent_shippers_deliver_all_that_a_killed_job_had_logged(host, gate):
    host.python(JOB + "        os.kill(os.getpid(), 9)", -9)
    failed = host.flush()
    assert (failed.returncode, "cannot reach" in failed.stderr) == (1, True)
    gate.open()
    shippers = [host.start([*RUNMETER, "flush"]) for _ in range(3)]
    assert [shipper.wait(90) for shipper in shippers] == [0, 0, 0]
    assert (host.rows("count(), uniqExact(message)", "logs"), host.spooled()) == ([(3000, 3000)], [])


def test_a_silent_server_is_remembered_and_forgotten_when_it_answers(host, gate):
    gate.hang()
    first = host.python(
        f"\n    runmeter._delivery.shipper._SILENT_S = 1.1{JOB}    runmeter.flush(1000)", **USUAL
    )
    assert "3,002 events are pending (no answer" in first.stderr
    host.python("runmeter.start(JOB).success()\nassert not runmeter.flush(1000)", **USUAL)
    gate.open()
    host.python("runmeter.start(JOB).success()")
    assert (host.rows("status"), host.spooled()) == ([("success",)] * 3, [])


def test_a_container_with_no_volume_waits_for_the_server_to_return(host, gate):
    as_container = """
    os.getppid, runmeter._delivery.segments.file_system = lambda: 1, lambda folder: "overlay"
    runmeter._delivery.spools.LAST_CHANCE_WAIT_S = 60
    """
    process = host.start_python(as_container + JOB + "    print(runmeter.flush())")
    time.sleep(0.5)  # by now any other job would have given up
    gate.open()
    assert (process.wait(90), host.rows(COUNTS)) == (0, WHOLE)


def test_logging_from_signal_handlers_threads_and_forks_at_once_loses_nothing(host):
    done = host.python("""
        import signal, threading, warnings
        warnings.simplefilter('ignore')  # about forking while this script's own thread runs
        with runmeter.run(JOB + "ticks") as ticks, runmeter.run(JOB) as run:
            signal.signal(signal.SIGALRM, lambda *_: ticks.log.info("tick"))
            def chatter():
                for number in range(20_000):
                    run.log.info("line %d", number)
            thread = threading.Thread(target=chatter)
            thread.start()
            for _ in range(10):
                if not (pid := os.fork()):
                    import http.client
                    run.log.info("fork")
                    os._exit(0)
                os.waitpid(pid, 0)
            signal.setitimer(signal.ITIMER_REAL, 0.0005, 0.0005)
            chatter()
            signal.setitimer(signal.ITIMER_REAL, 0)
            thread.join()
    """)
    assert (done.stderr, host.rows("events_received = events_expected")) == ("", [(1,), (1,)])
    assert host.rows("countIf(message != 'tick')", "logs") == [(40_010,)]


def test_a_refused_token_keeps_the_events_for_a_good_one(host):
    assert "pending" in host.python(JOB, TOKEN="wrong", **USUAL).stderr
    assert b"Shipped 3,002 events" in host.flush().stdout
    assert host.rows(COUNTS) == WHOLE


def test_a_spool_is_never_sent_to_another_destination(host, gate):
    host.python(JOB, **USUAL)
    done = host.flush(URL=host.server.url)
    assert (gate.url in done.stderr, host.rows(COUNTS)) == (True, [])


def test_a_damaged_line_is_set_aside_and_a_torn_one_ignored(host, gate):
    host.python(JOB, **USUAL)
    segment = next(path for path in host.spooled() if b'line 7"' in path.read_bytes())
    segment.write_bytes(segment.read_bytes().replace(b'line 7"', b"\0\xff") + b'1 {"seq":')
    gate.open()
    assert host.flush().returncode == 0
    assert host.rows(COUNTS) == [("success", 3001, 3002)]
    assert host.server.rows(f"SELECT count() FROM dead_letters WHERE origin LIKE '%{segment.name}'") == [(1,)]


def test_at_the_cap_log_lines_go_first_and_are_counted(host, gate):
    script = """
        with runmeter.run(JOB) as run:
            for number in range(20_000):
                run.log.info("line %d", number)
            with run.step("late") as step:
                step.meter("rows").add(5)
                step.log.error("kept")
    """
    assert "events are being dropped" in host.python(script, SPOOL_MB=1, **USUAL).stderr
    assert sum(path.stat().st_size for path in host.spooled()) <= 2**20
    gate.open()
    host.flush()
    [(status, errors, received, expected, dropped)] = host.rows(
        "status, errors, events_received, events_expected, events_dropped"
    )
    assert (status, errors, expected, received + dropped) == ("success", 1, 20_006, 20_006)
    assert dropped > 10_000
    assert host.rows("count", "meters") == [(5,)]


def test_with_nowhere_to_write_events_go_from_memory(host):
    host.home.write_text("a file where the folder should be")
    assert "events wait in memory" in host.python(JOB).stderr
    assert host.rows(COUNTS) == WHOLE


def test_a_disk_that_fills_in_the_middle_of_a_line_loses_nothing(host):
    script = """
        import resource
        with runmeter.run(JOB) as run:
            for number in range(3000):
                run.log.info("line %d", number)
                if number == 50:
                    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
    """
    assert "events wait in memory" in host.python(script).stderr
    assert host.rows(COUNTS) == WHOLE


@pytest.mark.parametrize("name", ["FORMAT", "SPOOL_MB", "EXIT_WAIT", "PARENT", "LEVEL", "URL"])
def test_a_bad_setting_is_named_and_the_job_goes_on(host, name):
    done = host.python("with runmeter.run(JOB): print('worked')", **{name: "nonsense"})
    assert (done.stdout, name.lower() in done.stderr.lower()) == (b"worked\n", True)
    host.flush()
    assert host.rows("status") == ([] if name == "URL" else [("success",)])


@pytest.mark.parametrize("format", ["json", "avro"])
def test_no_value_breaks_the_job_or_is_refused(host, format):
    script = r"""
        class Broken:
            def __str__(self): raise RuntimeError
            __repr__ = __iter__ = __str__
        loop = {"ok": 1}
        loop["self"] = loop
        deep = []
        for _ in range(5000):
            deep = [deep]
        odd = ["\udc80", "\0" * 300_000, "é" * 9000, 10**5000, float("nan"), None, b"\xff", "", Broken(),
               loop, deep, {(1, 2): 3, None: object()}, 2**63]
        for value in odd:
            with runmeter.run(JOB, project=value, params=value) as run, run.step(value) as step:
                step.log.info(value)
                step.log.info("%d %d", value, code=value, field=value, exc_info=value)
                step.channel(value).warning("%s", value)
                step.warn(value, code=value, priority=value)
                step.meter(value, reference=value, bands=value).add(value)
                step.summary(value, named=value, rows=[value])
                try:
                    with step.step("raises"):
                        raise ValueError(value)
                except ValueError:
                    run.success(value)
    """
    assert "dead_letters" not in host.python(script, FORMAT=format).stderr
    assert host.rows("status, events_received = events_expected") == [("success", 1)] * 13
    assert host.rows("max(length(message)) < 65_000, countIf(message LIKE '%bytes cut%') > 0", "logs") == [
        (1, 1)
    ]


def test_a_large_summary_is_split_and_not_cut(host):
    host.python("""
        runmeter.start(JOB).success(big={"text": "é\\"" * 2**22, "password": "hunter2"}, many=range(5000))
    """)
    big = "lengthUTF8(JSONExtractString(record, 'text')), JSONExtractString(record, 'password')"
    assert host.rows(big, "changes", "AND object = 'big'") == [(2**23, "***")]
    assert host.rows("count()", "changes", "AND object = 'many'") == [(5000,)]


def test_secrets_do_not_leave_the_host(host, gate):
    gate.open()
    host.python("""
        url = "postgres://etl:hunter2@db/sales"
        with runmeter.run(JOB, params={"db": {"apiKey": "hunter2", "url": url}}, context=url) as run:
            run.log.info("Authorization: Bearer hunter2", password="hunter2", nested=[{"dsn": url}])
            run.log.info("x" * 31_970 + url + "y" * 90_000)
            run.summary(users=[{"id": 1, "password": "hunter2"}], api_token="hunter2")
            try:
                with run.step(url) as step:
                    step.meter(url).add()
                    runmeter.start(JOB).success({"secret": "hunter2"})
                    raise OSError(f"cannot open {url}")
            except OSError as error:
                run.failure(error)
    """)
    sent = b"".join(gate.bodies)
    assert b"hunt" not in sent
    assert b"postgres://etl:***@db/sales" in sent


def test_events_in_memory_move_to_a_disk_that_has_room_again(host, gate):
    script = """
        import resource
        runmeter._delivery.spools.LAST_CHANCE_WAIT_S = 60
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
        with runmeter.run(JOB) as run:
            for number in range(3000):
                run.log.info("line %d", number)
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    """
    said = host.python(script, **USUAL).stderr
    assert "events wait in memory" in said
    assert "will be lost" not in said
    assert [note.read_text() for note in host.home.glob("spool/*/destination")] == [gate.url]
    gate.open()
    host.flush()
    assert host.rows(COUNTS) == WHOLE


def test_a_shipper_that_meets_a_segment_before_its_writer_locks_it_takes_nothing_away(tmp_path, monkeypatch):
    def lock_late(file, held):
        monkeypatch.undo()
        os.utime(file.name, (0, 0))  # as if the job had been suspended, or the clock had jumped
        SegmentUploader(Settings({}), tmp_path).ship_others(iter(segments.listing(tmp_path)))
        segments.set_lock(file, held)

    monkeypatch.setattr(segments, "set_lock", lock_late)
    path, file = segments.create(tmp_path, "anywhere")
    with file:
        assert segments.listing(tmp_path) == [path]


def test_what_is_saved_from_memory_leaves_room_for_the_end_of_a_run(tmp_path):
    spool = Spool(tmp_path, cap=100_000)
    spool.sealed += [b"x" * 30_000] * 5
    spool.save_memory()
    assert spool.holds_memory
    assert spool.append(b"#0 {}\n", b"0 {}\n", Event(0, 0, "run_end"))
    spool.seal()
