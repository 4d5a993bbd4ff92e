import gzip
import json
import os
import sqlite3
from contextlib import closing

import pytest

from runmeter_common.senders import KafkaSender
from runmeter_sources.talend.rows import STATS
from tests.sources.support import (
    job_log,
    journal_entry,
    json_lines,
    lineage,
    lines,
    log,
    meter,
    pipeline_row,
    run_import,
    stat,
)


def talend_run(job, pid="aB3xY9"):
    return lines(stat("begin", job=job, pid=pid), stat("end", "success", 2030, job=job, pid=pid))


@pytest.mark.parametrize("route", ["http", "through kafka", "straight to kafka in avro"])
def test_a_folder_loads_once_however_often_it_is_imported(request, route, tmp_path, unique):
    server = request.getfixturevalue("server" if route == "http" else "kafka_server")
    settings = {"KAFKA": request.getfixturevalue("kafka"), "FORMAT": "avro"} if "avro" in route else {}
    (tmp_path / "old").mkdir()
    (tmp_path / "old/stats.txt.1.gz").write_bytes(gzip.compress(talend_run(unique).encode()))
    (tmp_path / "notes.txt").write_text("nothing to do with logs")
    meters = tmp_path / "meter_file.txt"
    for passes in (2, 3):
        meters.write_text(lines(*[meter(5, job=unique)] * passes))
        done = run_import(server, tmp_path, "--timezone", "europe/paris", **settings)
    assert done.stdout == (
        "5 rows read, 5 accepted, 0 refused.\n"
        "Talend's times with no offset were read as europe/paris (from --timezone).\n"
    )
    assert "notes.txt" in done.stderr
    server.expect(
        f"SELECT toHour(started_at), events_received, count FROM runs JOIN meters USING run_id "
        f"WHERE job = '{unique}'",
        [(1, 5, 15)],
    )


def test_bad_rows_are_reported_and_kept_while_the_rest_load(server, tmp_path, unique):
    path = tmp_path / "stats_file.txt"
    path.write_text(talend_run(unique) + lines(stat("end", "success", "password=hunter2", job=unique)))
    done = run_import(server, path, tmp_path / "absent", check=False)
    assert done.returncode == 1
    assert "3 rows read, 2 accepted, 1 refused." in done.stdout
    assert f"{path}, line 3: duration must be a whole number" in done.stderr
    assert f"{tmp_path / 'absent'}: No such file or directory" in done.stderr
    ((source, kept),) = server.rows(
        f"SELECT source, payload FROM dead_letters WHERE origin = '{path}, line 3'"
    )
    assert (source, unique in kept, "hunter2" in kept + done.stderr) == ("talend", True, False)


def test_an_unknown_file_gets_the_list_of_what_is_understood(server):
    done = server.cli("import", "-", input="moment,pid,job\n1,2,3\n", check=False)
    assert done.returncode == 1
    assert "standard input: a row of Talend needs message_type" in done.stderr
    assert all(name in done.stderr for name in ("Hop", "REDCap", "OpenWFEru", "OpenLineage"))


def test_standard_input_and_the_zone_settings(server, unique):
    text = json_lines(job_log(script_name=unique), dict(zip(STATS, stat("begin", job=unique), strict=True)))
    done = server.cli("import", "-", "--format", "json", input=text, TIMEZONE_TALEND="Asia/Tokyo")
    assert json.loads(done.stdout)[0]["timezones"] == {"redcap": "UTC", "talend": "Asia/Tokyo"}
    query = f"SELECT source, toHour(started_at) FROM runs WHERE job = '{unique}' ORDER BY 1"
    assert server.rows(query) == [("redcap", 2), ("talend", 17)]


def test_another_zone_is_refused_whole_and_replace_corrects_the_runs(server, tmp_path, unique):
    path = tmp_path / "stats_file.txt"
    query = f"SELECT toHour(started_at), events_received FROM runs WHERE job = '{unique}'"
    path.write_text(talend_run(unique))
    run_import(server, path, "--timezone", "Etc/UTC")
    run_import(server, path, "--timezone", "UTC")
    path.write_text(talend_run(unique) + talend_run(unique, "second"))
    done = run_import(server, path, "--timezone", "Europe/Paris", check=False)
    assert (done.returncode, "--replace" in done.stderr, server.rows(query)) == (1, True, [(2, 2)])
    run_import(server, path, "--timezone", "Europe/Paris", "--replace")
    assert server.rows(query) == [(1, 2), (1, 2)]


def test_another_zone_is_refused_on_the_way_to_kafka_too(kafka, kafka_server, tmp_path, unique):
    (path := tmp_path / "stats_file.txt").write_text(talend_run(unique))
    run_import(kafka_server, path, "--timezone", "UTC", KAFKA=kafka)
    kafka_server.expect(f"SELECT timezone FROM runs WHERE job = '{unique}'", [("UTC",)])
    done = run_import(kafka_server, path, "--timezone", "Europe/Paris", KAFKA=kafka, check=False)
    assert (done.returncode, "--replace" in done.stderr) == (1, True)
    done = run_import(kafka_server, path, "--timezone", "UTC", KAFKA=kafka, URL="", HOME=tmp_path)
    assert "RUNMETER_URL is not set. Rows of any that are will go to dead_letters" in done.stderr


def test_replace_erases_nothing_for_input_that_cannot_be_read_twice(server, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    done = run_import(server, "--replace", tmp_path / "pipe", check=False)
    assert (done.returncode, "reads its input twice" in done.stderr) == (2, True)


def test_a_misspelt_zone_is_named(server):
    done = server.cli("import", "-", "--timezone", "Paris", input="", check=False)
    assert (done.returncode, "'Paris' (from --timezone) is not a time zone" in done.stderr) == (1, True)


def test_a_sqlite_file_with_epoch_milliseconds(store):
    with closing(sqlite3.connect(path := store.folder / "talend.db")) as database, database:
        database.execute(f"CREATE TABLE anything ({', '.join(STATS)})")
        database.execute(
            f"INSERT INTO anything VALUES ({', '.join('?' * 14)})", stat("begin", moment=1773453600123)
        )
    store.load(path, timezone="Asia/Tokyo")
    assert store.rows("SELECT toUnixTimestamp64Milli(started_at), timezone FROM runs") == [
        (1773453600123, None)
    ]


def test_a_body_counts_once_however_it_is_repeated_unless_it_has_a_key(server, tmp_path, unique):
    row = {"moment": "2026-03-14 02:00:00", "pid": "p", "job": unique, "label": "rows", "count": 1}
    path = "/api/v1/raw/talend?timezone=Europe/Paris"
    query = f"SELECT count, toHour(first_seen_at) FROM meters JOIN runs USING run_id WHERE job = '{unique}'"
    for _ in range(2):
        assert server.request(path, {"data": [row, row]})[0] == 200
    server.cli("import", "-", "--timezone", "Europe/Paris", input=json_lines(row, row))
    assert server.rows(query) == [(2, 1)]
    for key in "aab":
        assert server.request(path, {"data": [row, row]}, headers={"Idempotency-Key": key})[0] == 200
    assert server.rows(query) == [(6, 1)]
    status, answer = server.request(path, [row, {"moment": "x"}, lineage("START")])
    assert (status, [one["origin"][-6:] for one in answer["refused"]]) == (422, ["item 2", "item 3"])


def test_raw_topics_take_each_tools_rows(kafka, kafka_server, unique):
    payloads = {
        "talend": lines(log("late", job=unique)),
        "hop": json.dumps({"data": [pipeline_row(pipelineName=unique, pipelineLogChannelId=unique)]}),
        "redcap": json.dumps(job_log(script_name=unique)),
        "openwferu": journal_entry("apply", 0, "sequence", "0.0", wfid=unique).replace("Approval", unique),
    }
    sender = KafkaSender(kafka_server.settings.override(KAFKA=kafka), 60)
    for source, payload in payloads.items():
        sender.publish(f"runmeter.raw.{source}", [{"value": payload}] * 2)
    query = f"SELECT source, warnings FROM runs WHERE job = '{unique}' ORDER BY 1"
    kafka_server.expect(query, [("hop", 0), ("openwferu", 0), ("redcap", 0), ("talend", 2)])


def test_an_erased_record_is_gone_from_the_job_log_even_after_replace(server, tmp_path, unique):
    summary = {"paid": [{"id": unique, "name": "Jane Roe"}, {"id": 2}]}
    (path := tmp_path / "job_log.jsonl").write_text(json_lines(job_log(summary, script_name=unique)))
    query = f"SELECT job_summary_data FROM rcc_job_log WHERE script_name = '{unique}'"
    run_import(server, path)
    server.cli("erase", "--record", f"id={unique}", "--yes")
    assert server.rows(query) == [('{"paid":[{"id":2}]}',)]
    run_import(server, path, "--replace")
    assert server.rows(query) == [('{"paid":[{"id":2}]}',)]
