"""Shared servers. Tests that share one keep apart by using run ids and job names of their own."""

import os
import signal
import uuid
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

from runmeter_cli.local_kafka import KafkaUnavailable, local_kafka
from runmeter_common.settings import Settings
from tests.support.clickhouse_front import ClickHouseFront
from tests.support.proxy import Proxy
from tests.support.server import Process, Server

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# Under nohup or `&` these are ignored, and the jobs that tests interrupt would inherit that.
for number, usual in {
    signal.SIGINT: signal.default_int_handler,
    signal.SIGQUIT: signal.SIG_DFL,
    signal.SIGHUP: signal.SIG_DFL,
}.items():
    signal.signal(number, usual)

REAL_CLICKHOUSE = os.environ.get("RUNMETER_TEST_CLICKHOUSE")


SLOW_FIXTURES = {
    *("server", "own_server", "site", "launch", "route", "host"),
    *("kafka", "broker", "clickhouse", "clickhouse_front", "mariadb", "browser"),
    *("sabotaged", "watching", "store"),
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the tests that start other processes, import files or run the watch."""
    for item in items:
        if SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker("slow")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"a test may not skip in CI: {report.longrepr}"
    return report


@pytest.fixture(scope="session", autouse=True)
def _no_real_settings(tmp_path_factory):
    """Nothing that a test does may reach the developer's own home or server."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("RUNMETER_")]:
            patch.delenv(name)
        patch.setenv("RUNMETER_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture
def unique():
    """A name that no other test uses."""
    return f"t{uuid.uuid4().hex[:12]}"


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """`runmeter up` with no broker: what it accepts is visible at once."""
    server = Server(tmp_path_factory.mktemp("server")).start()
    yield server.wait_until_ready()
    server.kill()


@pytest.fixture
def proxy(server):
    """Another address of that server, where a test can make requests fail."""
    with Proxy(server) as proxy:
        yield proxy


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    """The address of a real Apache Kafka."""
    with ExitStack() as stack:
        try:
            yield stack.enter_context(local_kafka(tmp_path_factory.mktemp("kafka")))
        except KafkaUnavailable as error:
            pytest.skip(error.message)


@pytest.fixture(scope="session")
def kafka_server(tmp_path_factory, kafka):
    """`runmeter up` through that Kafka: wait for results with `expect`."""
    server = Server(tmp_path_factory.mktemp("kafka_server"), KAFKA=kafka).start()
    yield server.wait_until_ready()
    server.kill()


@pytest.fixture
def launch(tmp_path):
    """Start `up`, `serve` or `worker` for this test alone, with a new home unless one is given."""
    launched = []

    def launch(*arguments, home=None, wait=True, **settings):
        kind = Process if arguments[:1] == ("worker",) else Server
        launched.append(
            process := kind(home or tmp_path / f"home{len(launched)}", *arguments, **settings).start()
        )
        return process.wait_until_ready() if wait else process

    yield launch
    for process in launched:
        process.kill()


@pytest.fixture(scope="session")
def clickhouse_front(tmp_path_factory):
    front = ClickHouseFront(tmp_path_factory.mktemp("clickhouse")).start()
    yield front
    front.kill()


@pytest.fixture
def clickhouse(request, unique):
    """The URL of a new database that several processes can share: on RUNMETER_TEST_CLICKHOUSE, if set."""
    return f"{(REAL_CLICKHOUSE or request.getfixturevalue('clickhouse_front').url).rstrip('/')}/{unique}"


@pytest.fixture(scope="session")
def _embedded(tmp_path_factory):
    from runmeter_warehouse.connection import Warehouse
    from runmeter_warehouse.migrate import migrate

    values = {"HOME": str(tmp_path_factory.mktemp("embedded"))}
    if REAL_CLICKHOUSE:
        values["CLICKHOUSE"] = f"{REAL_CLICKHOUSE.rstrip('/')}/t{uuid.uuid4().hex}"
    with closing(Warehouse(Settings(values))) as warehouse:
        migrate(warehouse)
        yield warehouse


@pytest.fixture
def warehouse(_embedded):
    """An empty store in this process. Fill it with `tests.support.store.put`."""
    from tests.support.store import empty

    empty(_embedded)
    return _embedded


@pytest.fixture(scope="module")
def own_server(tmp_path_factory):
    """For tests that change a whole store, or its tokens."""
    server = Server(tmp_path_factory.mktemp("own")).start()
    yield server.wait_until_ready()
    server.kill()


@pytest.fixture
def reader(warehouse):
    from runmeter_warehouse.reading.reader import Reader

    return Reader(warehouse)


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """A server that holds the demo's generated history."""
    site = Server(tmp_path_factory.mktemp("site")).start()
    try:
        site.wait_until_ready().python(
            "import runpy; runpy.run_module('runmeter_examples.history', run_name='__main__')"
        )
        yield site
    finally:
        site.kill()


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
    from runmeter_warehouse.connection import Warehouse
    from runmeter_warehouse.migrate import migrate

    with closing(Warehouse(Settings({"CLICKHOUSE": clickhouse}))) as warehouse:
        migrate(warehouse)
        yield warehouse
