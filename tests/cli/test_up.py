"""`runmeter up` from start to stop."""

import re
import stat

import psutil
import pytest

from tests.support.server import Process, eventually

EVENT = {"run_id": "kept", "kind": "log", "message": "still here"}


@pytest.fixture
def no_java(monkeypatch, tmp_path):
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))


def family(server):
    return psutil.Process(server.process.pid).children(recursive=True)


def alive(processes):
    return [item for item in processes if item.is_running() and item.status() != psutil.STATUS_ZOMBIE]


def test_it_listens_on_loopback_only_and_keeps_its_secrets_private(server):
    listening = [
        item for item in psutil.Process(server.process.pid).net_connections() if item.status == "LISTEN"
    ]
    assert [item.laddr.ip for item in listening] == ["127.0.0.1"]
    for scope in ("send", "read"):
        assert stat.S_IMODE(server.settings.token_file(scope).stat().st_mode) == 0o600
    assert stat.S_IMODE((server.home / "clickhouse").stat().st_mode) == 0o700
    assert server.request("/api/v1/events", EVENT, scope=None)[0] == 401
    assert server.request("/api/v1/sql", b"SELECT 1", scope=None)[0] == 401


@pytest.mark.usefixtures("kafka")  # skips where there is no Java
def test_a_local_kafka_comes_and_goes_with_it_and_keeps_what_it_accepted(launch):
    server = launch("up", "--kafka", "local", KAFKA_SESSION_TIMEOUT_MS=6000)
    address = server.request("/healthz", scope=None)[1]["kafka"]
    assert address in server.output
    started = family(server)
    listening = {
        item.laddr.ip for child in started for item in child.net_connections() if item.status == "LISTEN"
    }
    assert {ip.removeprefix("::ffff:") for ip in listening} == {"127.0.0.1"}

    assert server.request("/api/v1/events", EVENT)[0] == 200
    server.kill()
    eventually(lambda: alive(started), [])

    server.start().wait_until_ready()
    assert server.request("/healthz", scope=None)[1]["kafka"] == address
    server.expect("SELECT message FROM logs", [("still here",)])
    started = family(server)
    assert server.stop() == 0
    assert alive(started) == []
    assert "Traceback" not in server.output


def test_with_no_java_it_names_the_install_command(launch, no_java):
    server = launch("up", "--kafka", "local", wait=False)
    assert server.process.wait(120) == 1
    assert re.fullmatch(r"Error: Kafka needs Java 17.*(apt|brew) install.*\n", server.output)


def test_a_second_server_on_the_same_store_or_port_says_why_it_cannot_start(server, launch, tmp_path):
    same_store = launch("up", home=server.home, wait=False)
    same_port = Process(tmp_path, "up", "--port", server.url.rsplit(":", 1)[1]).start()
    assert (same_store.process.wait(120), same_port.process.wait(120)) == (1, 1)
    assert "another runmeter process" in same_store.output
    assert "--port" in same_port.output
    assert server.cli("sql", "SELECT 1 AS one", "--format", "json").stdout == '[{"one":1}]\n'


def test_migrate_applies_each_migration_once(server, clickhouse):
    assert "Applied 0001" in server.cli("migrate", CLICKHOUSE=clickhouse).stdout
    assert "up to date" in server.cli("migrate", CLICKHOUSE=clickhouse).stdout
