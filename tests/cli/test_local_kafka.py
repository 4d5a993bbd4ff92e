"""The broker of `up --kafka local` belongs to one account."""

import json
import re
import socket
import stat
import subprocess

import pytest
from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from runmeter_cli.local_kafka import local_kafka
from runmeter_common.senders import KafkaSender
from runmeter_common.settings import Settings
from runmeter_schemas import topics
from tests.support.server import Server

EARLIER = {"run_id": "earlier", "job": "earlier", "kind": "run_end", "status": "success"}


@pytest.fixture(scope="module")
def up(tmp_path_factory, kafka):  # `kafka` skips where there is no Java
    """Started on the folder of a broker that had no password, as release 0.1.0 left it."""
    home = tmp_path_factory.mktemp("home")
    with local_kafka(home / "kafka") as address:
        sender = KafkaSender(Settings({"KAFKA": address}), 90)
        assert not sender.publish(topics.EVENTS, [{"value": json.dumps(EARLIER)}])
        sender.disconnect()
    server = Server(home, "up", "--kafka", "local").start()
    try:
        server.wait_until_ready()
        server.address = address
        yield server
    finally:
        server.kill()


def test_topics_and_address_are_kept_and_the_login_is_private(up):
    up.expect("SELECT status FROM runs WHERE job = 'earlier'", [("success",)])
    login = up.settings.local_kafka
    assert login["bootstrap.servers"] == up.address
    assert login["sasl.password"] not in up.output
    for name in ("client.properties", "server.properties"):
        assert stat.S_IMODE((up.home / "kafka" / name).stat().st_mode) == 0o600


def test_the_owners_jobs_and_commands_log_in_by_themselves(up):
    for kafka in ("local", up.address.replace("127.0.0.1", "localhost")):
        done = up.python("import runmeter; runmeter.start('own').success()", KAFKA=kafka, URL="")
        assert done.stderr == ""
    up.expect("SELECT count() FROM runs WHERE job = 'own'", [(2,)])


def test_kcat_can_use_the_file(up):
    command = ["kcat", "-F", up.settings.local_kafka_file, "-C", "-t", topics.EVENTS, "-e"]
    assert b"earlier" in subprocess.run(command, capture_output=True, check=True, timeout=90).stdout


def speaks_without_a_login(port):
    """Whether a listener answers a request for the cluster's description, as it would a client's."""
    request = (60).to_bytes(2) + bytes(2) + bytes(4) + bytes(2) + b"\0" + b"\0\0"
    with socket.create_connection(("127.0.0.1", port), 90) as connection:
        connection.sendall(len(request).to_bytes(4) + request)
        return bool(connection.recv(4))


def test_neither_listener_serves_a_stranger(up, kafka):
    listeners = re.search(r"^listeners=(.*)", (up.home / "kafka" / "server.properties").read_text(), re.M)
    ports = [int(port) for port in re.findall(r":(\d+)", listeners[1])]
    assert [speaks_without_a_login(port) for port in ports] == [False, False]
    assert speaks_without_a_login(int(kafka.rpartition(":")[2]))

    wrong = up.settings.local_kafka | {"sasl.password": "guess", "log_level": 0}
    with pytest.raises(KafkaException):
        AdminClient(wrong).list_topics(timeout=0.5)


def test_the_password_is_offered_to_no_other_broker(up):
    others = [
        {"KAFKA": "127.0.0.1:1"},
        {"KAFKA": f"{up.address},127.0.0.1:1"},
        {"KAFKA": "local", "KAFKA_BOOTSTRAP_SERVERS": "127.0.0.1:1"},
        {"KAFKA": up.address, "KAFKA_METADATA_BROKER_LIST": "127.0.0.1:1"},
    ]
    assert [other for other in others if "sasl.password" in up.settings.override(**other).kafka] == []
    assert up.settings.override(KAFKA="local").kafka["sasl.mechanism"] == "SCRAM-SHA-256"
