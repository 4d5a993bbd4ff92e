"""The faults. Each takes the rig and a seeded `chance`, does its harm, and returns once that is undone."""

import http.client
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from confluent_kafka import ConsumerGroupTopicPartitions, Producer, TopicPartition

from runmeter_schemas import topics
from runmeter_schemas.codec import AVRO_MARKER, FRAMES_TYPE, avro_prefix, join_frames
from tests.faults.rig import PATIENCE_S, SESSION_S
from tests.support.server import eventually

YEAR_S = 365 * 86_400
FAILED_WRITES = ("could not write to ClickHouse", "could not take events")
NO_ROOM = "events wait in memory"
POISONS = (
    b"\xff\xfe MARK \x00",
    b'{"run": {"id": "MARK"}, "events": [{"seq": 0, "ts": 17',
    b'{"run": {"id": "MARK"}, "events": [{"seq": 0, "ts": -1, "kind": "run_start"}]}',
    b'{"run_id": "MARK", "kind": "meter", "label": "rows", "count": "many"}',
    b'{"MARK": ' + b"[" * 100_000,
    AVRO_MARKER + b"12345678MARK",
    avro_prefix() + b"\xfe\xff\xff\xff\x0fMARK",
)


def kill_job(rig, chance):
    host = chance.choice([host for host in rig.hosts if not host.disk])
    with host.lock:
        # Watch for the job to be in a burst, where a kill is likely to land inside a call.
        host.order(allowance=max(host.orders["allowance"], host.events + 5000))
        goal, deadline = host.events + 500, time.monotonic() + 3
        while host.events < goal and time.monotonic() < deadline:
            time.sleep(0.001)
        host.kill_job()


def kill_gateway(rig, chance):
    _restart(chance.choice(rig.sites).gateway, signal.SIGKILL)


def kill_worker(rig, chance):
    _restart(chance.choice(rig.workers), signal.SIGKILL)


def worker_leaves_and_joins(rig, chance):
    _restart(chance.choice(rig.workers), signal.SIGTERM)


def worker_freezes_past_its_session(rig, chance):
    with _frozen(chance.choice(rig.workers)):
        time.sleep(SESSION_S + 1)


def kill_broker(rig, chance):
    with rig.broker.lock:
        rig.broker.kill()
        rig.broker.start()


def restart_broker(rig, chance):
    with rig.broker.lock:
        rig.broker.stop()
        rig.broker.start()


def kill_clickhouse(rig, chance):
    with (engine := chance.choice(rig.sites).engine).lock:
        engine.kill()
        _linger(chance)
        engine.start()


def clickhouse_slow(rig, chance):
    site = chance.choice(rig.sites)
    with _misbehaving(site.front, delay=chance.uniform(0.2, 1)) if site.front else _frozen(site.gateway):
        _linger(chance)


def fail_between_inserts(rig, chance):
    with _half_written(rig, chance):
        pass


def kill_between_inserts(rig, chance):
    with _half_written(rig, chance) as writer:
        _restart(writer, signal.SIGKILL)


def store_disk_full(rig, chance):
    site = chance.choice(rig.sites)
    with site.engine.lock:
        if not site.front:
            site.gateway.wait_until_ready()
        with site.disk.full(site.engine.process, chance.choice([0, 2**16, 2**20 + 2**16])):
            _next_to_fail(rig.workers or [site.gateway])
            _linger(chance)


def spool_disk_full(rig, chance):
    host = chance.choice([host for host in rig.hosts if host.disk])
    with host.lock:
        before, deadline = host.log.read_text().count(NO_ROOM), time.monotonic() + 2 * SESSION_S
        # A job says so once, and one that is about to exit never notices: then wait for the next.
        while time.monotonic() < deadline and host.log.read_text().count(NO_ROOM) == before:
            with host.disk.full(host.job, chance.choice([0, 2**14])):
                host.order(allowance=host.events + 5000)
                time.sleep(1.5)


def poison(rig, chance):
    site = chance.choice(rig.sites)
    marks = [f"poison-{chance.getrandbits(48):012x}" for _ in POISONS]
    payloads = [one.replace(b"MARK", mark.encode()) for one, mark in zip(POISONS, marks, strict=True)]
    direct = chance.sample(payloads, 4) if rig.broker else []
    if direct:
        _publish(rig.broker.address, direct)
    body = join_frames(payload for payload in payloads if payload not in direct)
    headers = {"Content-Type": FRAMES_TYPE, "Idempotency-Key": marks[0]}

    def status():
        with suppress(OSError, http.client.HTTPException):
            return site.gateway.request("/api/v1/events", body, headers=headers)[0]

    eventually(status, 422, timeout=PATIENCE_S)
    site.poison += marks


def clock_ahead(rig, chance):
    chance.choice(rig.hosts).order(clock_error_s=chance.choice([3600, YEAR_S, 100 * YEAR_S]))


def clock_behind(rig, chance):
    chance.choice(rig.hosts).order(clock_error_s=-chance.choice([3600, YEAR_S, 50 * YEAR_S]))


def replay(rig):
    """Deliver it all again. This would mend a loss, so it comes only after the first audit."""
    if not rig.broker:
        for host in rig.hosts:
            host.restore_segments()
        return

    def rewind(group):
        starts = [TopicPartition(*partition, 0) for partition in rig.admin.end_offsets()]
        asked = rig.admin.client.alter_consumer_group_offsets([ConsumerGroupTopicPartitions(group, starts)])
        return not any(one.error for one in asked[group].result().topic_partitions)

    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda worker: worker.stop(signal.SIGTERM), rig.workers))
    eventually(lambda: rig.ask_kafka(rewind))
    assert not any(rig.ask_kafka(rig.admin.committed_offsets).values())
    for worker in rig.workers:
        worker.start()


# How often each is drawn, once all have had a turn.
ANYWHERE = {
    kill_job: 6,
    kill_gateway: 3,
    kill_clickhouse: 2,
    clickhouse_slow: 2,
    fail_between_inserts: 2,
    kill_between_inserts: 2,
    store_disk_full: 2,
    spool_disk_full: 3,
    poison: 3,
    clock_ahead: 2,
    clock_behind: 2,
}
WITH_A_BROKER = {
    kill_worker: 4,
    worker_leaves_and_joins: 2,
    worker_freezes_past_its_session: 2,
    kill_broker: 1,
    restart_broker: 0.5,
}


def _linger(chance):
    time.sleep(chance.uniform(1, 3))


def _restart(server, number):
    with server.lock:
        server.stop(number)
        server.start()


@contextmanager
def _frozen(server):
    with server.lock:
        server.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            server.process.send_signal(signal.SIGCONT)


@contextmanager
def _misbehaving(front, **fault):
    with front.lock:
        front.fault(**fault)
        try:
            yield
        finally:
            front.fault()


@contextmanager
def _half_written(rig, chance):
    """Refuse one of the tables that follow `events`. Yields a server that is stuck on it."""
    site = rig.sites[-1]
    table = chance.choice(["step_folds", "meter_folds", "run_folds"])
    with _misbehaving(site.front, refuse=f"INSERT INTO .*{table}"):
        yield _next_to_fail(rig.workers or [site.gateway])


def _next_to_fail(writers):
    """Other faults may be keeping events away, so after a while any writer will do."""

    def failures():
        return [sum(map(writer.output.count, FAILED_WRITES)) for writer in writers]

    before, deadline = failures(), time.monotonic() + SESSION_S
    while time.monotonic() < deadline:
        for writer, then, now in zip(writers, before, failures(), strict=True):
            if now > then:
                return writer
        time.sleep(0.1)
    return writers[0]


def _publish(address, payloads):
    producer = Producer({"bootstrap.servers": address, "enable.idempotence": True, "log_level": 0})
    errors = []
    for payload in payloads:
        producer.produce(
            topics.EVENTS, payload, payload[-20:], on_delivery=lambda error, _: errors.append(error)
        )
    producer.flush()
    assert errors == [None] * len(payloads)
