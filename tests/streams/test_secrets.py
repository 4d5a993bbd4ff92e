"""Whatever the route, no table and no topic gets a secret, and keys and ordinary data arrive whole."""

import json
from dataclasses import replace

import msgspec
from confluent_kafka import Consumer, TopicPartition

from runmeter_common.settings import Settings
from runmeter_schemas import topics
from runmeter_schemas.codec import encode
from runmeter_schemas.events import DeadLetter, Event, Message, RunHeader
from runmeter_schemas.masking import mask
from runmeter_server.admin import dead_letters
from runmeter_streams.decode.decoder import decode
from runmeter_streams.kafka_admin import KafkaAdmin
from runmeter_streams.write.store import store
from tests.support import secrets as table
from tests.support.samples import NOW
from tests.support.server import eventually
from tests.support.store import inputs, put, rows

SECRET = "made2up2value"
URL = f"postgres://etl:{SECRET}@db/x"
TEXTS = table.SECRET_TEXTS + table.SECRET_COMMANDS + table.ORDINARY_TEXTS
RECORDS = table.SECRET_JSON + table.ORDINARY_RECORDS
TABLES = ("events", "run_folds", "step_folds", "meter_folds", "refusals")


def planted(run_id):
    """Both tables, and a secret in every field that is no id."""
    data = json.dumps({"password": SECRET})
    events = [
        *(Event(0, NOW, "log", "", "info", text.replace("@@", SECRET)) for text in TEXTS),
        *(Event(0, NOW, "summary", label="rows", data=one.replace("@@", SECRET)) for one in RECORDS),
        *(Event(0, NOW, "meter", label=name, count=1) for name in table.NAMES),
        Event(0, NOW, "run_start", data=data),
        Event(0, NOW, "meter", URL, label=URL, count=1, reference=URL, bands=json.dumps({URL: [0, 1]})),
        Event(0, NOW, "summary", label="api_keys", data=f'"{SECRET}"'),
        *(
            Event(0, NOW, "summary", part=1, label="split", count=2, data=one)
            for one in (data[:17], data[17:])
        ),
        Event(0, NOW, "run_end", status="failure", message=URL),
    ]
    names = dict.fromkeys(
        ("job", "project", "context", "source", "parent_step", "host", "user", "version"), URL
    )
    numbered = [msgspec.structs.replace(event, seq=seq) for seq, event in enumerate(events)]
    return Message(RunHeader(run_id, **names, details=data), numbered, 1)


def assert_stored_masked(query, run_id):
    def column(name, view, where="1"):
        return sorted(
            one for (one,) in query(f"SELECT {name} FROM {view} WHERE run_id = '{run_id}' AND {where}")
        )

    eventually(lambda: column("status", "runs"), ["failure"])
    assert column("message", "logs") == sorted(text.replace("@@", "***") for text in TEXTS)
    assert column("record", "changes", "object = 'rows'") == sorted(
        one.replace("@@", "***") for one in RECORDS
    )
    assert column("JSONExtractString(record, 'password')", "changes", "object = 'split'")[0].strip("*") == ""
    assert column("isValidJSON(record)", "changes", "object = 'split'") == [1]
    assert column("label", "meters") == sorted([*table.NAMES, URL.replace(SECRET, "***")])


def on_topics(kafka, since):
    ends = KafkaAdmin(Settings({"KAFKA": kafka}), timeout=90).end_offsets()
    consumer = Consumer({"bootstrap.servers": kafka, "group.id": "secrets"})
    consumer.assign([TopicPartition(*place, since.get(place, 0)) for place in ends])
    count = sum(end - since.get(place, 0) for place, end in ends.items())
    messages = [eventually(lambda: consumer.poll(1)) for _ in range(count)]
    consumer.close()
    return [(one.topic(), one.value()) for one in messages]


def test_the_server_masks_both_encodings_by_every_route(route, unique):
    for format in ("json", "avro"):
        assert route.server.send(planted(unique + format), format=format, **route.settings) == []
        assert_stored_masked(route.server.rows, unique + format)


def test_nothing_that_is_posted_takes_a_secret_to_a_topic_or_an_answer(kafka_server, kafka, unique):
    since = KafkaAdmin(Settings({"KAFKA": kafka}), timeout=90).end_offsets()
    flat = {"run_id": unique, "kind": "log", "message": URL}
    lineage = {
        "eventType": "FAIL",
        "eventTime": "2027-01-04T02:00:00Z",
        "run": {"runId": unique + "-lineage", "facets": {"errorMessage": {"message": URL}}},
        "job": {"namespace": URL, "name": "load"},
    }
    line = encode(Message(RunHeader(unique), [Event(0, NOW, "log", "", "info", "fine")], 2))
    requests = [
        ("events", encode(planted(unique + "json"))),
        ("events", encode(planted(unique + "avro"), "avro")),
        ("events", [flat, flat | {"level": URL}, flat | {"ts": "1900-01-01T00:00:00Z"}, {URL: 1}]),
        ("events", encode(Message(RunHeader(unique, URL), []))),
        ("events", line.replace(b'"message"', b'"message":"%b","message"' % URL.encode())),
        ("events", encode(Message(RunHeader(unique, URL), []), "avro")[:-1]),
        ("refused", msgspec.json.encode([DeadLetter(URL, URL, URL.encode())])),
        ("lineage", lineage),
        ("lineage/batch", [lineage, lineage | {"eventTime": URL}]),
        ("raw/talend", {"moment": URL, "message": URL}),
    ]
    answers = [kafka_server.request(f"/api/v1/{path}", body) for path, body in requests]

    assert [status for status, _ in answers] == [200, 200, 422, 200, 200, 422, 200, 200, 200, 422]
    assert SECRET not in str(answers)
    published = on_topics(kafka, since)
    assert topics.EVENTS in dict(published)
    assert [one for one in published if SECRET.encode() in one[1]] == []


def test_no_table_holds_a_secret_and_no_identity_changes(warehouse):
    message = planted("token:ghp_" + "MadeUp0123" * 3)
    put(warehouse, message, encode(message, "avro"))
    assert [
        name for name in TABLES if SECRET in str(rows(warehouse, f"SELECT formatRow('TSV', *) FROM {name}"))
    ] == []
    assert rows(warehouse, "SELECT run_id, events_received FROM runs") == [
        (message.run.id, len(message.events))
    ]


def test_only_the_inputs_that_were_masked_are_rewritten():
    beat = [Event(0, NOW, "heartbeat")]
    about = [Event(0, NOW, "log", "", "info", "token: expired")]
    secret = [Event(0, NOW, "log", "", "info", URL)]
    messages = [
        Message(RunHeader("a", URL), beat),
        Message(RunHeader("b"), about),
        Message(RunHeader("b"), secret),
    ]
    assert decode(inputs([*messages, *(encode(one, "avro") for one in messages)])).rewritten == {0, 2, 3, 5}


def test_the_pieces_of_a_record_are_masked_when_they_arrive_apart(warehouse):
    record = json.dumps({"note": "x" * 50, "password": SECRET, "more": "y" * 50, "url": URL})
    pieces = record[:30], record[30:120], record[120:]
    for seq, piece in enumerate(pieces):
        put(
            warehouse,
            Message(RunHeader("a"), [Event(seq, NOW, "summary", label="x", count=3, data=piece)], 1),
        )
    assert rows(warehouse, "SELECT record FROM changes") == [(record.replace(SECRET, "***"),)]


def test_a_dead_letter_that_an_earlier_release_left_unmasked_is_masked_by_its_retry(warehouse, monkeypatch):
    letter = DeadLetter("a file", "it was too early", encode(planted("retried")))
    with monkeypatch.context() as patch:
        patch.setattr("runmeter_streams.write.store.sanitize_dead_letter", lambda refusal: refusal)
        store(replace(decode(inputs([b""])), dead_letters=[(0, letter)]), warehouse)
    assert dead_letters.retry(warehouse, None, None)["stored"] == 1
    assert_stored_masked(lambda query: rows(warehouse, query), "retried")


def test_a_job_that_publishes_straight_to_kafka_masks_first(kafka_server, kafka, unique):
    since = KafkaAdmin(Settings({"KAFKA": kafka}), timeout=90).end_offsets()
    texts, records = ([one.replace("@@", SECRET) for one in some] for some in (TEXTS, RECORDS))
    job = f"""
        import json, runmeter
        records = [json.loads(record) for record in {records!r}]
        with runmeter.run({unique + ":token:eu"!r}, params={{"all": records, "password": 123456}}) as run:
            for text in {texts!r}:
                run.log.info(text)
            for record in records:
                run.log.info("fields", record=record)
            for name in {table.NAMES!r}:
                run.meter(name).add(1)
            run.summary(rows=records, credentials={{"user": "bob", "key": {SECRET!r}}}, api_keys=[{SECRET!r}])
            run.summary(large={{"filler": "x" * 127_970, "password": {SECRET!r}}})
            run.success({{"account": {{"secrets": [{SECRET!r}]}}}})
    """
    kafka_server.python(job, KAFKA=kafka)

    of_run = f"run_id IN (SELECT run_id FROM runs WHERE job = '{unique}:token:eu' AND status = 'success')"
    kafka_server.expect(f"SELECT label FROM meters WHERE {of_run} ORDER BY 1", sorted(zip(table.NAMES)))
    kafka_server.expect(
        f"SELECT count() FROM changes WHERE {of_run} AND record LIKE '%_key\":4711,%'", [(1,)]
    )
    published = b"\n".join(payload for _, payload in on_topics(kafka, since)).decode(errors="replace")
    assert SECRET not in published
    assert 'password\\":123456' not in published


def test_lines_that_differ_only_in_digits_are_masked_as_each_would_be_alone():
    shapes = [
        *TEXTS,
        "invalid password for user @@",
        "token=@@",
        "mysql -p@@ db",
        "ya@@.a0AfH6SMBx3kQ9zLm2pVw7",
    ]
    numbers = ["7", "17", "29", "3306", "3307", "00001", "123456", "012345", "1234567890123456789012"]
    texts = [shape.replace("@@", number) for shape in shapes for number in numbers]
    events = [Event(seq, NOW, "log", level="info", message=text) for seq, text in enumerate(texts)]
    batch = decode(inputs([Message(RunHeader("a"), events, 1)]))
    assert batch.events["message"].to_list() == list(map(mask, texts))
