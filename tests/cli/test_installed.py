"""The package as users install it, outside the checkout."""

import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.server import Process, Server, environment

CHECKOUT = Path(__file__).parents[2]
JOB = "import runmeter; runmeter.start('{}').success()"

pytestmark = pytest.mark.slow


def uv(*arguments):
    return subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], check=True)


def installed_in(programs):
    return {path.name.split("-")[0] for path in programs.parent.glob("lib/*/site-packages/*.dist-info")}


def install(folder, requirement):
    """Leaves nothing else there, but what stays keeps its bytecode, which is slow to make."""
    uv("venv", "--allow-existing", "--python", sys.executable, folder)
    uv("pip", "install", "--exact", "--python", folder, "-c", CHECKOUT / "constraints.txt", requirement)
    return folder / "bin"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    uv("build", "--wheel", "--out-dir", folder, CHECKOUT)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def base(wheel, tmp_path_factory):
    """The programs of an install with no extra."""
    return install(tmp_path_factory.mktemp("base") / "venv", wheel)


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    return tmp_path_factory.mktemp("extras") / "venv"


def check_demo(programs, home, through_kafka):
    demo = Server(home, "up", "--demo")
    demo.program = [programs / "runmeter"]
    try:
        demo.start().wait_for_output("The demo is ready")
        assert bool(demo.request("/healthz", scope=None)[1]["kafka"]) == through_kafka
        assert demo.output.count("Running with no broker") == (0 if through_kafka else 1)
        assert "UNIQUE constraint failed" in demo.output
        assert demo.rows(
            "SELECT job, status FROM runs WHERE source = 'python' AND parent_id IS NULL ORDER BY job"
        ) == [
            ("load_invoices", "success"),
            ("nightly_close", "success"),
            ("sync_customers", "failure"),
        ]
        assert demo.request("/", scope="read")[0] == 200

        # The user's own events wait for the user's own store.
        demo.python("import runmeter; runmeter.start('mine').success()", EXIT_WAIT="")
        assert demo.rows("SELECT count() FROM runs WHERE job = 'mine'") == [(0,)]
        assert demo.stop() == 0
    finally:
        demo.kill()
    return demo


@pytest.mark.usefixtures("kafka")  # skips where there is no Java
def test_a_wheel_runs_the_demo_through_kafka(wheel, venv, tmp_path):
    check_demo(install(venv, f"{wheel}[server]"), tmp_path / "home", through_kafka=True)


def test_a_git_url_runs_the_demo_with_no_java_and_leaves_the_users_store_alone(venv, tmp_path, monkeypatch):
    programs = install(venv, f"runmeter[server] @ git+{CHECKOUT.as_uri()}")
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setenv("PATH", str(programs))
    server = check_demo(programs, tmp_path / "home", through_kafka=False)

    server.arguments.remove("--demo")
    try:
        server.start().wait_until_ready().cli("flush")
        assert server.rows("SELECT job FROM runs") == [("mine",)]
    finally:
        server.kill()


def test_the_base_install_is_light_and_says_what_a_server_needs(base, tmp_path):
    installed = installed_in(base)
    assert "msgspec" in installed
    assert not installed & {"faust_streaming", "chdb_core", "pyarrow", "polars", "pandas", "numpy"}

    def run(*arguments):
        return subprocess.run([base / "runmeter", *arguments], capture_output=True, text=True, cwd=tmp_path)

    assert "import" in run("--help").stdout
    assert "`server` extra" in run("up").stderr


@pytest.mark.parametrize(
    ("arguments", "settings", "extra"),
    [
        (["import", "stats_file.txt"], {}, "import"),
        (["flush"], {"KAFKA": "127.0.0.1:1"}, "kafka"),
        (["flush"], {"FORMAT": "avro"}, "avro"),
        (["flush"], {"KAFKA": "127.0.0.1:1", "FORMAT": "avro"}, "kafka,avro"),
        (["serve"], {}, "server"),
        (["worker"], {"KAFKA": "127.0.0.1:1"}, "server"),
        (["migrate"], {}, "server"),
        (["watch", "check"], {}, "server"),
        (["tokens", "show", "send"], {}, "server"),
    ],
    ids=str,
)
def test_a_command_names_its_missing_extra_in_one_line(base, tmp_path, arguments, settings, extra):
    (tmp_path / "stats_file.txt").write_text("2027-01-04 02:00:00;a;a;a;1;P;load;_r;0.1;Default;;begin;;\n")
    env = environment(HOME=tmp_path, **settings)
    done = subprocess.run(
        [base / "runmeter", *arguments], capture_output=True, text=True, cwd=tmp_path, env=env
    )
    [line] = done.stderr.splitlines()
    assert (done.returncode, line.partition("pip install ")[2]) == (1, f"'.[{extra}]'")


@pytest.mark.parametrize("extra", ["kafka", "avro"])
def test_a_job_names_its_missing_extra_and_its_events_wait(
    base, kafka_server, kafka, tmp_path, unique, extra
):
    settings = {"HOME": tmp_path, "TOKEN": kafka_server.token("send")}
    settings |= {"KAFKA": kafka} if extra == "kafka" else {"FORMAT": "avro"}
    command = [base / "python", "-c", JOB.format(unique)]
    done = subprocess.run(
        command, capture_output=True, text=True, env=kafka_server.env(**settings), check=True
    )
    [line] = done.stderr.splitlines()
    assert f"pip install '.[{extra}]'" in line

    assert "Shipped 2 events" in kafka_server.cli("flush", **settings).stdout
    kafka_server.expect(f"SELECT status FROM runs WHERE job = '{unique}'", [("success",)])


def test_a_server_and_a_worker_need_no_embedded_engine(wheel, venv, kafka, clickhouse, tmp_path, unique):
    programs = install(venv, f"{wheel}[server-core]")
    assert not installed_in(programs) & {"chdb_core", "jgo", "pandas", "numpy"}
    settings = {"KAFKA": kafka, "CLICKHOUSE": clickhouse}
    server = Server(tmp_path / "server", "serve", **settings)
    worker = Process(tmp_path / "worker", "worker", **settings)
    with ExitStack() as stack:
        for process in (server, worker):
            process.program = [programs / "runmeter"]
            stack.callback(process.start().kill)
            process.wait_until_ready()
        server.python(JOB.format(unique))
        server.expect(f"SELECT status FROM runs WHERE job = '{unique}'", [("success",)])
        assert server.request("/", scope="read")[0] == 200
        assert "Traceback" not in server.output + worker.output


def test_the_kafka_extra_is_enough_for_doctor(wheel, venv, kafka, tmp_path):
    command = [install(venv, f"{wheel}[kafka]") / "runmeter", "doctor"]
    done = subprocess.run(
        command, capture_output=True, text=True, env=environment(HOME=tmp_path, KAFKA=kafka)
    )
    assert (done.stderr, "1 broker" in done.stdout) == ("", True)
