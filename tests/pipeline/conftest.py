from types import SimpleNamespace

import pytest


@pytest.fixture(params=["no broker", "HTTP to Kafka", "straight to Kafka"])
def route(request):
    """A server, and the settings with which a client reaches it."""
    server = request.getfixturevalue("server" if request.param == "no broker" else "kafka_server")
    direct = request.param == "straight to Kafka"
    return SimpleNamespace(
        server=server, settings={"KAFKA": request.getfixturevalue("kafka")} if direct else {}
    )
