"""Everything that a trial runs: Kafka, workers, gateways, stores and the jobs' hosts."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress

import psutil
from confluent_kafka import KafkaException

from runmeter_cli.local_kafka import free_port, local_kafka
from runmeter_common.settings import Settings
from runmeter_streams.kafka_admin import KafkaAdmin
from runmeter_warehouse.connection import Warehouse
from tests.faults.disks import Disk
from tests.faults.hosts import Host
from tests.support.clickhouse_front import ClickHouseFront
from tests.support.server import Process, Server, eventually

WORKERS = 3
GROUP = "faults"
SESSION_S = 6  # the least that a broker allows
PATIENCE_S = 600
CAUGHT_UP_BYTES = 16 * 2**20


def lasting_port():
    """Below those that the system hands out, so that nothing takes it while its server is down."""
    return free_port(random.SystemRandom().randrange(12_000, 30_000))


class Worker(Process):
    def __init__(self, home, **settings):
        super().__init__(home, "worker", **settings)
        self.lock = threading.Lock()


class Gateway(Server):
    def __init__(self, home, command, **settings):
        super().__init__(home, command, **settings)
        self.arguments[-1] = port = str(lasting_port())
        self.url = f"http://127.0.0.1:{port}"
        self.settings = self.settings.override(URL=self.url)
        self.lock = threading.Lock()


class Front(ClickHouseFront):
    def __init__(self, folder):
        super().__init__(folder)
        self.port = lasting_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.lock = threading.Lock()


class Broker:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        (folder / "port").write_text(str(lasting_port()))
        self.lock = threading.Lock()
        self.running = ExitStack()

    def start(self):
        quick_return = {"broker.session.timeout.ms": 3000, "broker.heartbeat.interval.ms": 500}
        self.address = self.running.enter_context(local_kafka(self.folder, quick_return))

    def stop(self):
        self.running.close()

    def kill(self):
        for child in psutil.Process().children():
            with suppress(psutil.Error):  # jobs come and go
                if str(self.folder / "server.properties") in child.cmdline():
                    child.kill()
        self.stop()


class Site:
    """A store, on a disk that may fill, and the gateway to it. With no `front`, the store is embedded."""

    def __init__(self, folder, stack, embedded=False, **settings):
        self.disk = Disk(folder / "clickhouse", stack)
        self.front = None if embedded else Front(self.disk.folder)
        if self.front:
            stack.callback(self.front.start().kill)
            settings["CLICKHOUSE"] = f"{self.front.url}/runmeter"
        self.gateway = Gateway(folder, "up" if embedded else "serve", **settings)
        stack.callback(self.gateway.start().kill)
        self.engine = self.front or self.gateway  # the process that holds the store
        self.poison = []  # the marks of those that were acknowledged

    def route(self):
        return {"URL": self.gateway.url, "TOKEN": self.gateway.token("send")}

    @contextmanager
    def opened(self):
        """An embedded store is read as a kill leaves it."""
        with ExitStack() as stack:
            if not (front := self.front):
                self.gateway.kill()
                stack.callback(lambda: self.gateway.start().wait_until_ready())
                stack.callback((front := Front(self.disk.folder).start()).kill)
            yield stack.enter_context(closing(Warehouse(Settings({"CLICKHOUSE": f"{front.url}/runmeter"}))))


class Rig:
    """With a broker, jobs reach one site over HTTP or through Kafka. With none, there are two sites."""

    def __init__(self, folder, with_broker, run_size, stack):
        self.folder = folder
        self.broker = Broker(folder / "kafka") if with_broker else None
        self.workers = []
        routes = self._start_pipeline(stack) if with_broker else self._start_sites(stack)
        self.hosts = []
        for (name, site, route), cramped_format in zip(routes, ("json", "avro"), strict=True):
            for format, cramped in ("json", False), ("avro", False), (cramped_format, True):
                home = folder / f"{name}-{format}{'-cramped' * cramped}"
                self.hosts.append(Host(home, site, route | {"FORMAT": format}, cramped, run_size, stack))

    def _start_pipeline(self, stack):
        stack.callback(self.broker.kill)
        self.broker.start()
        kafka = {"KAFKA": self.broker.address}
        self.admin = KafkaAdmin(Settings(kafka), timeout=3)
        site = Site(self.folder / "server", stack, **kafka, KAFKA_GROUP_ID=GROUP)
        self.sites = [site]
        settings = site.gateway.own_settings | {"KAFKA_SESSION_TIMEOUT_MS": SESSION_S * 1000}
        settings["KAFKA_HEARTBEAT_INTERVAL_MS"] = 300  # how soon a worker hears of a rebalance
        for number in range(WORKERS):
            self.workers.append(worker := Worker(self.folder / f"worker-{number}", **settings))
            stack.callback(worker.start().kill)
        self.wait_until_ready()
        return [("http", site, site.route()), ("kafka", site, kafka)]

    def _start_sites(self, stack):
        self.sites = [
            Site(self.folder / "embedded", stack, embedded=True),
            Site(self.folder / "server", stack),
        ]
        self.wait_until_ready()
        return [(site.gateway.home.name, site, site.route()) for site in self.sites]

    @property
    def servers(self):
        return [*self.workers, *(site.gateway for site in self.sites)]

    def wait_until_ready(self):
        """Nothing restarts a server that stopped by itself, so that fails the trial."""
        for server in self.servers:
            assert server.wait_until_ready().process.poll() is None, f"a server stopped; see {server.log}"

    def work_until(self, condition):
        """Keep the jobs going meanwhile."""

        def holds():
            for host in self.hosts:
                host.tend()
                if not self.broker:
                    host.keep_segments()
            return condition()

        eventually(holds, timeout=PATIENCE_S)

    def recover(self):
        """Wait until events flow again, so that the next faults strike a system at work."""
        self.wait_until_ready()
        if self.broker:
            before = self.ask_kafka(self.admin.committed_offsets)
            self.work_until(lambda: self.ask_kafka(self.admin.committed_offsets) != before)
        self.work_until(lambda: max(sum(host.backlog().values()) for host in self.hosts) < CAUGHT_UP_BYTES)

    def settle(self):
        """Wait until all that was acknowledged is said to be stored."""
        with ThreadPoolExecutor(len(self.hosts)) as pool:  # each `flush` has only one request in flight
            list(pool.map(Host.flush, self.hosts))
        if self.broker:
            eventually(lambda: sum(self.ask_kafka(self.admin.lag).values()), 0, timeout=3 * PATIENCE_S)
        self.wait_until_ready()

    def ask_kafka(self, question):
        def answer():
            try:
                return [question(GROUP)]
            except KafkaException:  # it is still starting
                return None

        return eventually(answer, timeout=PATIENCE_S)[0]

    def times_said(self, text):
        return sum(log.read_text(errors="replace").count(text) for log in self.folder.glob("*/output*.log"))
