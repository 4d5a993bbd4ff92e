"""Every link encrypted and behind a password. Kafka is real; ClickHouse is the test front."""

import json
import subprocess
from contextlib import ExitStack, suppress
from types import SimpleNamespace
from urllib.parse import quote

import psutil
import pytest

from runmeter_cli.local_kafka import local_kafka
from runmeter_common import http_client
from runmeter_common.senders import DeliveryError, KafkaSender
from runmeter_common.settings import Settings
from runmeter_schemas import topics
from tests.support.clickhouse_front import ClickHouseFront
from tests.support.server import Process, Server, eventually

pytestmark = pytest.mark.slow

USERS = {"writer": "w/r@ite-Secret1", "reader": "read-Secret2"}
KAFKA_PASSWORD = "kafka-Secret3"
JOB = "import runmeter; runmeter.start('{}').success()"


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    folder = tmp_path_factory.mktemp("secured")
    pem = folder / "both.pem"
    make = "openssl req -x509 -newkey rsa:2048 -nodes -keyout - -subj /CN=test"
    make += " -addext subjectAltName=IP:127.0.0.1"
    pem.write_bytes(subprocess.run(make.split(), capture_output=True, check=True).stdout)
    login = f'username="jobs" password="{KAFKA_PASSWORD}" user_jobs="{KAFKA_PASSWORD}"'
    broker = {
        "listener.security.protocol.map": "PLAINTEXT:SASL_SSL,CONTROLLER:PLAINTEXT",
        "inter.broker.listener.name": "PLAINTEXT",
        "sasl.enabled.mechanisms": "PLAIN",
        "sasl.mechanism.inter.broker.protocol": "PLAIN",
        "listener.name.plaintext.plain.sasl.jaas.config": (
            f"org.apache.kafka.common.security.plain.PlainLoginModule required {login};"
        ),
        **{f"ssl.{store}.type": "PEM" for store in ("keystore", "truststore")},
        **{f"ssl.{store}.location": pem for store in ("keystore", "truststore")},
    }
    with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        front = ClickHouseFront(folder / "clickhouse", pem, USERS).start()
        stack.callback(front.kill)
        kafka = {
            "KAFKA": stack.enter_context(local_kafka(folder / "kafka", broker)),
            "KAFKA_SECURITY_PROTOCOL": "SASL_SSL",
            "KAFKA_SSL_CA_LOCATION": pem,
            "KAFKA_SASL_MECHANISM": "PLAIN",
            "KAFKA_SASL_USERNAME": "jobs",
            "KAFKA_SASL_PASSWORD": KAFKA_PASSWORD,
        }
        urls = {
            user: f"https://{user}:{quote(password, safe='')}@127.0.0.1:{front.port}/runmeter?ca_cert={pem}"
            for user, password in USERS.items()
        }
        worker = Process(folder / "worker", "worker", "--clickhouse", urls["writer"], **kafka)
        stores = {"CLICKHOUSE": urls["writer"], "CLICKHOUSE_READER": urls["reader"]}
        server = Server(folder / "server", "serve", TLS_CERT=pem, **stores, **kafka)
        server.url = server.url.replace("http:", "https:")
        server.settings, server.ready_text = server.settings.override(URL=server.url), " at https://"
        for process in (worker, server):
            stack.callback(process.start().kill)
        for process in (worker, server):
            process.wait_until_ready()
        patch.setenv("SSL_CERT_FILE", str(pem))
        yield SimpleNamespace(server=server, worker=worker, front=front, kafka=kafka, urls=urls)


def test_events_flow_by_both_routes_and_queries_run_as_the_reader(secured):
    secured.server.python(JOB.format("https"))
    secured.server.python(JOB.format("sasl"), **secured.kafka)
    secured.server.expect(
        "SELECT job AS asked FROM runs WHERE status = 'success' ORDER BY job", [("https",), ("sasl",)]
    )
    said = {user: (secured.front.folder / f"{user}.sql").read_text(errors="replace") for user in USERS}
    assert ("AS asked" in said["reader"], "AS asked" in said["writer"]) == (True, False)
    assert "INSERT" not in said["reader"]
    found = json.loads(secured.server.cli("doctor", "--format", "json").stdout)
    assert {"Kafka", "topics", "workers"} <= {one["check"] for one in found}
    assert {one["status"] for one in found} == {"ok"}


def test_doctor_names_a_wrong_password_without_showing_it(secured, tmp_path):
    wrong = {
        **secured.kafka,
        "KAFKA_SASL_PASSWORD": "wrong-Secret",
        "CLICKHOUSE": secured.urls["reader"].replace("read-Secret2", "wrong-Secret"),
    }
    done = secured.server.cli("doctor", "--format", "json", check=False, HOME=tmp_path, URL="", **wrong)
    problems = {one["check"]: one["detail"] for one in json.loads(done.stdout) if one["status"] == "problem"}
    assert {check: "Authentication failed" in text for check, text in problems.items()} == {
        "Kafka": True,
        "ClickHouse": True,
    }
    assert (done.returncode, "Secret" in done.stdout + done.stderr) == (1, False)


def test_a_sender_names_a_wrong_password(secured):
    sender = KafkaSender(Settings(secured.kafka | {"KAFKA_SASL_PASSWORD": "wrong"}), timeout=1)

    def complaint():
        with pytest.raises(DeliveryError) as caught:
            sender.publish(topics.EVENTS, [{"value": b"{}"}])
        return str(caught.value)

    eventually(lambda: "Authentication failed" in complaint())


def test_an_unknown_certificate_is_refused(secured, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    assert "CERTIFICATE_VERIFY_FAILED" in secured.server.cli("runs", check=False).stderr
    done = secured.server.cli("migrate", CLICKHOUSE=secured.urls["writer"].partition("?")[0], check=False)
    assert (done.returncode, "Secret" in done.stderr) == (1, False)


def test_no_password_is_in_the_process_list_or_in_the_log_of_an_outage(secured):
    def readiness():
        with suppress(http_client.ServerError):  # 503, if Kafka was slow to answer one probe
            return http_client.request(secured.server.settings, "send", "/readyz")

    assert "Secret" not in " ".join(psutil.Process(secured.worker.process.pid).cmdline())
    secured.front.fault(refuse=".")
    try:
        secured.server.python(JOB.format("later"))
        eventually(lambda: "will try again" in secured.worker.output)
        # The gateway needs only Kafka.
        eventually(readiness, {"clickhouse": False, "kafka": True})
    finally:
        secured.front.fault()
    assert "Secret" not in secured.worker.output + secured.server.output
