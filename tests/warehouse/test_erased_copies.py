"""An erased record leaves every table and file of a running server, whichever release wrote them."""

import shutil
import tarfile

from runmeter._delivery import segments
from runmeter_schemas.events import Event, Message, RunHeader
from tests.support.samples import NOW
from tests.support.server import eventually
from tests.warehouse.searching import columns_with, files_with
from tests.warehouse.write_copies import JOB, redcap_log, refused_payloads
from tests.warehouse.write_fixtures import FIXTURES

COPIES = FIXTURES / "0.1.0" / "copies"
NAME = "Quillfeather"
FACTS = (
    "SELECT * EXCEPT (message) FROM runs ORDER BY ALL",
    "SELECT * EXCEPT (message) FROM steps ORDER BY ALL",
    "SELECT * FROM meters ORDER BY ALL",
    "SELECT * FROM changes WHERE JSONExtractString(record, 'id') != 'p-17' ORDER BY ALL",
    "SELECT message FROM runs WHERE job = 'other' ORDER BY ALL",
)
INCIDENTS = "SELECT id FROM incidents WHERE job = 'discharge' AND resolved_at IS NULL"
COPIED_BY_0_1_0 = {
    *("events.message", "events.data", "refusals.payload", "step_folds.ending", "outbox.body"),
    *("run_folds.ending", "run_folds.first_error", "run_index.ending", "run_index.first_error"),
    *("incident_records.summary", "incident_records.findings"),
}


def unpack(archive, folder):
    with tarfile.open(COPIES / archive) as packed:
        packed.extractall(folder, filter="data")


def send_everything(server, tmp_path):
    """The spool of a 0.1.0 client, a REDCap log, and input that is refused."""
    unpack("spool.tar.xz", tmp_path / "spool")
    (spool := segments.folder_for(server.settings)).mkdir(parents=True, exist_ok=True)
    for segment in (tmp_path / "spool").glob("*.v1"):
        shutil.copy(segment, spool)
    server.cli("flush")
    (server.home / "rcc_job_log.csv").write_text(redcap_log())
    server.cli("import", "rcc_job_log.csv", "--timezone", "UTC", check=False)
    for payload in refused_payloads():
        server.request("/api/v1/events", payload)


def assert_gone(server):
    for text in (NAME, 'p-17"', "p-17\\\\"):
        assert columns_with(server.rows, text) == set()
    for text in (NAME, 'p-17"', "p-17\\", "p-17'"):
        assert files_with(server.home / "clickhouse", text) == []


def erase_and_find_nothing(server):
    """All else stays as it was, and the failure's incident stays open."""
    assert files_with(server.home / "clickhouse", NAME)
    facts = [server.rows(query) for query in FACTS]
    incidents = set(server.rows(INCIDENTS))
    said = server.cli("erase", "--object", "patients", "--record", "id=p-17", "--yes").stdout
    assert "still in" not in said
    assert_gone(server)
    assert [server.rows(query) for query in FACTS] == facts
    assert incidents <= set(server.rows(INCIDENTS))
    [(summary,)] = server.rows("SELECT job_summary_data FROM rcc_job_log WHERE script_name = 'sync'")
    assert "Ann Other" in summary


def test_an_erased_record_leaves_no_copy_in_a_fresh_store(launch, tmp_path):
    server = launch("up")
    server.python(JOB)
    send_everything(server, tmp_path)
    eventually(lambda: "incident_records.findings" in columns_with(server.rows, NAME))
    erase_and_find_nothing(server)


def test_it_leaves_none_in_a_store_of_0_1_0_and_nothing_brings_one_back(launch, tmp_path):
    unpack("store.tar.xz", home := tmp_path / "home")
    server = launch("up", home=home)
    assert columns_with(server.rows, NAME) == COPIED_BY_0_1_0
    server.cli("backup", tmp_path / "before.zip")
    erase_and_find_nothing(server)

    incidents = server.rows(INCIDENTS)
    send_everything(server, tmp_path)
    server.request("/api/v1/rebuild", {"run_ids": None}, "admin")
    assert_gone(server)
    assert server.rows(INCIDENTS) == incidents

    server.stop()
    server.cli("restore", tmp_path / "before.zip")
    assert files_with(home / "clickhouse", NAME) == []


def test_the_command_counts_the_jobs_own_mentions_and_says_how_to_erase_them(server, unique):
    events = [
        Event(0, NOW, "summary", label=unique, data=f'{{"id":"{unique}"}}'),
        Event(1, NOW, "log", level="info", message=f"admitted {unique}."),
        Event(2, NOW, "log", level="info", message=f'{{"id":"{unique}"}}'),
        Event(3, NOW, "log", level="info", message=f"admitted {unique}0"),
    ]
    server.send(Message(RunHeader(f"run-of-{unique[1:]}"), events, 7))
    said = server.cli("erase", "--record", f"id={unique}", "--yes").stdout
    assert "Erased 1 change(s).\nThe value is still in 2 log line(s) and 0 other" in said
    assert f"run-of-{unique[1:]}. `runmeter erase RUN`" in said
