"""A real Apache Kafka on loopback, for as long as `runmeter up --kafka local` runs."""

import base64
import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
import filelock
import platformdirs

from runmeter_common.files import atomic_write
from runmeter_common.senders import kafka_client
from runmeter_common.settings import SCRAM, Settings

VERSION = "4.4.0"
COORDINATES = f"org.apache.kafka:kafka_2.13:{VERSION}+org.slf4j:slf4j-simple:1.7.36"
START_TIMEOUT_S = 120
USER = "runmeter"
_SCRAM_ITERATIONS = 4096  # the least that Kafka allows; the password is random, so more would add nothing
# Java is stopped when its standard input closes, so it goes even if this process is killed.
STOP_WITH_PARENT = 'exec 3<&0; (read _ <&3; kill $$) & exec "$@"'


class KafkaUnavailable(click.ClickException):
    """Java or the download is missing."""


@contextmanager
def private_kafka(settings: Settings) -> Iterator[str]:
    """This home's broker, which only those who can read its `client.properties` may use. Yields its address.

    The file asks for PLAIN, since Kafka refuses the SCRAM of librdkafka before 2.6.1, which many tools
    have. runmeter itself uses SCRAM, with the same password.
    """
    password = settings.local_kafka.get("sasl.password") or secrets.token_hex(32)
    with local_kafka(settings.local_kafka_file.parent, _login_properties(password)) as address:
        login = {
            "bootstrap.servers": address,
            "security.protocol": "SASL_PLAINTEXT",
            "sasl.mechanism": "PLAIN",
            "sasl.username": USER,
            "sasl.password": password,
        }
        _allow_scram(login)
        _write_properties(settings.local_kafka_file, login)
        yield address


@contextmanager
def local_kafka(folder: Path, extra_properties: Mapping[str, str] | None = None) -> Iterator[str]:
    """A broker that is open to all, unless the properties say otherwise.

    Yields its address, which stays the same between starts where it can.
    """
    java = [
        _java(),
        "-Xmx512m",
        "-XX:+UseSerialGC",
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        "-cp",
        _classpath(),
    ]
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.chmod(0o700)
    port = _remembered_port(folder / "port")
    config = folder / "server.properties"
    _write_properties(config, {**_properties(folder, port), **(extra_properties or {})})
    log_path = folder / "kafka.log"
    with log_path.open("wb") as log:
        if not (folder / "data" / "meta.properties").exists():
            cluster_id = base64.b32encode(uuid.uuid4().bytes).decode()[:21] + "A"
            command = [*java, "kafka.tools.StorageTool", "format", "-t", cluster_id, "-c", str(config)]
            subprocess.run(command, stdout=log, stderr=log, check=False)
        broker = subprocess.Popen(
            ["sh", "-c", STOP_WITH_PARENT, "sh", *java, "kafka.Kafka", str(config)],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            start_new_session=True,  # Ctrl-C reaches runmeter alone, which stops the worker first
        )
    try:
        _wait_for_port(port, broker, log_path)
        yield f"127.0.0.1:{port}"
    finally:
        try:
            broker.communicate(timeout=30)
        except (subprocess.TimeoutExpired, KeyboardInterrupt):
            broker.kill()
            broker.wait()


def free_port(preferred: int = 0) -> int:
    """Left in TIME_WAIT: for a minute a server may ask for it, but the system hands it to nobody else."""
    try:
        listener = socket.create_server(("127.0.0.1", preferred))
    except OSError:
        listener = socket.create_server(("127.0.0.1", 0))
    with listener, socket.create_connection(listener.getsockname()):
        listener.accept()[0].close()
        return int(listener.getsockname()[1])


def _properties(folder: Path, port: int) -> dict[str, object]:
    controller = f"127.0.0.1:{free_port()}"
    return {
        "process.roles": "broker,controller",
        "node.id": 1,
        "listeners": f"PLAINTEXT://127.0.0.1:{port},CONTROLLER://{controller}",
        "controller.listener.names": "CONTROLLER",
        "controller.quorum.voters": f"1@{controller}",
        "log.dirs": folder / "data",
        "log.flush.interval.messages": 1,  # with no replica, only the disk can keep what is acknowledged
        "log.cleaner.dedupe.buffer.size": 16 * 2**20,
        "offsets.topic.replication.factor": 1,
        "offsets.topic.num.partitions": 1,
        "transaction.state.log.replication.factor": 1,
        "transaction.state.log.min.isr": 1,
        "transaction.state.log.num.partitions": 1,
        "group.initial.rebalance.delay.ms": 0,
    }


def _login_properties(password: str) -> dict[str, str]:
    """A login on both listeners. They keep their names, which a folder's earlier starts have recorded."""
    plain = (
        "org.apache.kafka.common.security.plain.PlainLoginModule required "
        f'username="{USER}" password="{password}" user_{USER}="{password}";'
    )
    return {
        "listener.security.protocol.map": "PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:SASL_PLAINTEXT",
        "inter.broker.listener.name": "PLAINTEXT",
        "sasl.mechanism.inter.broker.protocol": "PLAIN",
        "sasl.mechanism.controller.protocol": "PLAIN",
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.plaintext.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256",
        "listener.name.plaintext.plain.sasl.jaas.config": plain,
        "listener.name.plaintext.scram-sha-256.sasl.jaas.config": (
            "org.apache.kafka.common.security.scram.ScramLoginModule required;"
        ),
        "listener.name.controller.plain.sasl.jaas.config": plain,
    }


def _allow_scram(login: dict[str, str]) -> None:
    """Returns once that login works, which is a moment after the broker has agreed to it."""
    from confluent_kafka import KafkaException, admin

    quiet: dict[str, Any] = {"log_level": 0, "reconnect.backoff.max.ms": 200}
    scram = admin.ScramCredentialInfo(admin.ScramMechanism.SCRAM_SHA_256, _SCRAM_ITERATIONS)
    change = admin.UserScramCredentialUpsertion(USER, scram, login["sasl.password"].encode())
    try:
        broker = kafka_client(admin.AdminClient, login | quiet)
        broker.alter_user_scram_credentials([change], request_timeout=START_TIMEOUT_S)[USER].result()
        kafka_client(admin.AdminClient, login | SCRAM | quiet).list_topics(timeout=START_TIMEOUT_S)
    except KafkaException as error:
        raise click.ClickException(f"Kafka did not take its password ({error})") from error


def _write_properties(path: Path, properties: Mapping[str, object]) -> None:
    text = "".join(f"{name}={value}\n" for name, value in properties.items())
    with atomic_write(path) as file:
        file.write(text.encode("latin-1", "backslashreplace"))


def _java() -> str:
    home = os.environ.get("JAVA_HOME")
    java = (home and shutil.which("java", path=Path(home, "bin"))) or shutil.which("java")
    if java:
        said = subprocess.run([java, "-version"], capture_output=True, text=True, check=False).stderr
        if (version := re.search(r'version "(\d+)', said)) and int(version[1]) >= 17:
            return java
    install = "brew install openjdk" if sys.platform == "darwin" else "sudo apt install default-jre-headless"
    raise KafkaUnavailable(f"Kafka needs Java 17 or later, which was not found (`{install}`)")


def _classpath() -> str:
    cache = platformdirs.user_cache_path("runmeter", appauthor=False, ensure_exists=True)
    jars = cache / f"kafka-{VERSION}"
    with filelock.FileLock(cache / "kafka.lock"):
        if not jars.exists():
            import jgo

            click.echo(f"Fetching Apache Kafka {VERSION} into {cache} (once)...", err=True)
            try:
                fetched = jgo.build(COORDINATES, cache_dir=cache / "jgo").all_jars
            except Exception as error:  # jgo has no exception type of its own
                raise KafkaUnavailable(
                    f"Apache Kafka could not be fetched ({str(error).splitlines()[0][:200]})"
                ) from error
            partial = jars.with_name("partial")
            partial.mkdir(exist_ok=True)
            for jar in fetched:
                shutil.copy(jar, partial)
            partial.rename(jars)
            shutil.rmtree(cache / "jgo")
    return str(jars / "*")


def _remembered_port(file: Path) -> int:
    """Spools belong to an address, so a broker that moved would leave events waiting."""
    port = free_port(int(file.read_text()) if file.exists() else 0)
    file.write_text(str(port))
    return port


def _wait_for_port(port: int, broker: subprocess.Popen[bytes], log_path: Path) -> None:
    deadline = time.monotonic() + START_TIMEOUT_S
    while broker.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.1)
    raise click.ClickException(f"Kafka did not start; see {log_path}")
