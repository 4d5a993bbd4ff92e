"""The embedded engine ignores a write that fails. Nothing that was acknowledged may be lost by it."""

import os
import resource
import time

import pytest

from runmeter_common.senders import DeliveryError
from runmeter_schemas.events import Event, Message, RunHeader
from runmeter_warehouse.errors import WarehouseError
from tests.support.server import eventually

LINES = 3000
# With the default codecs, the file of one batch is under this limit and that of several merged is over it.
FILE_LIMIT = 1_000_000
WHOLE = "SELECT count(), sum(length(message)) FROM logs"


def lines(run_id, length=40):
    now = time.time_ns() // 1000
    texts = (os.urandom(length // 2).hex() for _ in range(LINES))
    return Message(
        RunHeader(run_id),
        [Event(n, now, "log", level="info", message=text) for n, text in enumerate(texts)],
        1,
    )


def limit_files(server, size):
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def send_until_accepted(server, message):
    def accepted():
        try:
            return server.send(message) == []
        except DeliveryError:
            return False

    eventually(accepted)


def test_a_merge_that_is_cut_short_loses_nothing(launch):
    server = launch("up")
    limit_files(server, FILE_LIMIT)
    sent = 0
    while "a write to the store's disk failed" not in server.output:
        send_until_accepted(server, lines(f"run {sent}"))
        sent += 1
        assert sent < 300
    limit_files(server, resource.RLIM_INFINITY)
    send_until_accepted(server, lines("last"))

    expected = [((sent + 1) * LINES, (sent + 1) * LINES * 40)]
    server.expect(WHOLE, expected)
    server.kill()
    assert server.start().wait_until_ready().rows(WHOLE) == expected


def test_an_insert_that_is_cut_short_is_not_acknowledged(warehouse):
    if not warehouse.embedded:
        pytest.skip("a server reports its own failed writes")
    insert = "INSERT INTO refusals (id, payload) SELECT number, randomString(100) FROM numbers({})"
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    with warehouse.client() as client:
        client.command(insert.format(10))
        resource.setrlimit(resource.RLIMIT_FSIZE, (20 * FILE_LIMIT, before[1]))
        try:
            with pytest.raises(WarehouseError, match="could not write to its disk"), warehouse.writing():
                client.command(insert.format(300_000))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert warehouse.select("SELECT count() AS n, sum(length(payload)) AS size FROM refusals") == [
        {"n": 10, "size": 1000}
    ]
