"""A real Apache Kafka on loopback, for as long as `runmeter up --kafka local` runs."""

import base64
import os
import re
import shutil
import socket
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import click
import filelock
import platformdirs

VERSION = "4.4.0"
COORDINATES = f"org.apache.kafka:kafka_2.13:{VERSION}+org.slf4j:slf4j-simple:1.7.36"
START_TIMEOUT_S = 120
# Java is stopped when its standard input closes, so it goes even if this process is killed.
STOP_WITH_PARENT = 'exec 3<&0; (read _ <&3; kill $$) & exec "$@"'


class KafkaUnavailable(click.ClickException):
    """Java or the download is missing."""


@contextmanager
def local_kafka(folder: Path, extra_properties: Mapping[str, str] | None = None) -> Iterator[str]:
    """Yields the broker's address, which stays the same between starts where it can."""
    java = [
        _java(),
        "-Xmx512m",
        "-XX:+UseSerialGC",
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        "-cp",
        _classpath(),
    ]
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    port = _remembered_port(folder / "port")
    config = folder / "server.properties"
    properties = {**_properties(folder, port), **(extra_properties or {})}
    config.write_text(
        "".join(f"{name}={value}\n" for name, value in properties.items()), "latin-1", "backslashreplace"
    )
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
