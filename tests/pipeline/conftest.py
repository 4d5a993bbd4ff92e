from contextlib import closing
from types import SimpleNamespace

import pytest

from runmeter.settings import Settings
from runmeter_warehouse.connection import Warehouse
from runmeter_warehouse.migrate import migrate


@pytest.fixture(params=["no broker", "HTTP to Kafka", "straight to Kafka"])
def route(request):
    """A server, and the settings with which a client reaches it."""
    server = request.getfixturevalue("server" if request.param == "no broker" else "kafka_server")
    direct = request.param == "straight to Kafka"
    return SimpleNamespace(
        server=server, settings={"KAFKA": request.getfixturevalue("kafka")} if direct else {}
    )


@pytest.fixture
def remote_store(clickhouse):
    """A new store that this process and a server can both open."""
    with closing(Warehouse(Settings({"CLICKHOUSE": clickhouse}))) as warehouse:
        migrate(warehouse)
        yield warehouse
