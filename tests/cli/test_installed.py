"""The package as users install it, outside the checkout."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.server import Server

CHECKOUT = Path(__file__).parents[2]


def uv(*arguments):
    return subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], check=True)


def install(folder, requirement):
    uv("venv", "--python", sys.executable, folder)
    uv("pip", "install", "--python", folder, "-c", CHECKOUT / "constraints.txt", requirement)
    return folder / "bin"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    uv("build", "--wheel", "--out-dir", folder, CHECKOUT)
    return next(folder.glob("*.whl"))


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
def test_a_wheel_runs_the_demo_through_kafka(wheel, tmp_path):
    check_demo(install(tmp_path / "venv", f"{wheel}[server]"), tmp_path / "home", through_kafka=True)


def test_a_git_url_runs_the_demo_with_no_java_and_leaves_the_users_store_alone(tmp_path, monkeypatch):
    programs = install(tmp_path / "venv", f"runmeter[server] @ git+{CHECKOUT.as_uri()}")
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setenv("PATH", str(programs))
    server = check_demo(programs, tmp_path / "home", through_kafka=False)

    server.arguments.remove("--demo")
    try:
        server.start().wait_until_ready().cli("flush")
        assert server.rows("SELECT job FROM runs") == [("mine",)]
    finally:
        server.kill()


def test_the_base_install_is_light_and_says_what_a_server_needs(wheel, tmp_path):
    programs = install(tmp_path / "venv", wheel)
    installed = {path.name.split("-")[0] for path in programs.parent.glob("lib/*/site-packages/*.dist-info")}
    assert "msgspec" in installed
    assert not installed & {"faust_streaming", "chdb_core", "pyarrow", "polars", "pandas", "numpy"}

    def run(*arguments):
        return subprocess.run(
            [programs / "runmeter", *arguments], capture_output=True, text=True, cwd=tmp_path
        )

    assert "import" in run("--help").stdout
    assert "`server` extra" in run("up").stderr
