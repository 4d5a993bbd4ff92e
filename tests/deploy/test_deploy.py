"""deploy/, as far as it can be checked with no Docker engine."""

import io
import re
import shutil
import stat
import subprocess
import tomllib
from contextlib import closing, contextmanager
from pathlib import Path
from xml.etree import ElementTree

import click
import pytest
import yaml

from runmeter_cli.main import main
from runmeter_common.settings import KNOWN, OPEN_ENDED, Settings
from runmeter_server.doctor.server import check_server
from runmeter_streams.write.erasure import apply_tombstones
from runmeter_warehouse.connection import Warehouse
from runmeter_warehouse.errors import WarehouseError
from runmeter_warehouse.maintenance.backup import back_up
from runmeter_warehouse.maintenance.tombstone_runs import tombstone_runs
from runmeter_warehouse.migrate import migrate
from runmeter_warehouse.reading.sandbox import run_sql
from tests.support.clickhouse_front import ClickHouseFront
from tests.support.samples import a_run
from tests.support.store import put, rows

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
COMPOSE = (DEPLOY / "compose.yaml").read_text()


def test_every_secret_is_required_and_generated(tmp_path):
    script = shutil.copy(DEPLOY / "make-secrets", tmp_path)
    subprocess.run([script], check=True)
    secrets = dict(line.split("=") for line in (tmp_path / ".env").read_text().split())
    assert stat.S_IMODE((tmp_path / ".env").stat().st_mode) == 0o600
    assert len({value for value in secrets.values() if len(value) == 48}) == len(secrets)
    assert subprocess.run([script], capture_output=True, check=False).returncode != 0

    assert set(re.findall(r"\$\{(\w+):\?", COMPOSE)) == secrets.keys()
    for service in yaml.safe_load(COMPOSE)["services"].values():
        for name, value in service["environment"].items():
            assert not name.endswith(("PASSWORD", "TOKEN")) or re.fullmatch(r"\$\{\w+:\?.*\}", value)
        assert all(port.startswith("${LISTEN_ON:-127.0.0.1}") for port in service.get("ports", ()))


@pytest.mark.parametrize("name", ["server", "worker"])
def test_the_services_use_real_commands_and_settings(name):
    service = yaml.safe_load(COMPOSE)["services"][name]
    command, *arguments = service["command"]
    main.get_command(click.Context(main), command).make_context(command, arguments)
    assert {name.removeprefix("RUNMETER_") for name in service["environment"]} - {*KNOWN} == set()


def test_the_image_gets_every_package_and_does_not_run_as_root():
    packages = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]["targets"][
        "wheel"
    ]
    allowed = (DEPLOY / "Dockerfile.dockerignore").read_text().split()
    assert all(f"!{Path(package).parent}" in allowed for package in packages["packages"])
    assert re.findall(r"^USER (.*)", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE) == ["10001"]


@pytest.mark.slow
def test_the_grants_let_the_writer_work_and_the_reader_only_read(tmp_path):
    @contextmanager
    def granted(user):
        grant = ElementTree.parse(DEPLOY / "clickhouse/users.xml").findtext(f"users/{user}/grants/query")
        front = ClickHouseFront(tmp_path, grant=grant).start()
        try:
            with closing(Warehouse(Settings({"CLICKHOUSE": f"{front.url}/runmeter"}))) as warehouse:
                yield warehouse
        finally:
            front.kill()

    with granted("runmeter") as warehouse:
        migrate(warehouse)
        put(warehouse, a_run("kept"), a_run("gone"))
        tombstone_runs(warehouse, ["gone"])
        apply_tombstones(warehouse)
        back_up(warehouse, io.BytesIO())
        assert [item for item in check_server(warehouse) if item.status == "problem"] == []
    with granted("runmeter_reader") as warehouse:
        assert run_sql(warehouse, "SELECT root_id, status FROM runs").data == [
            {"root_id": "kept", "status": "failure"}
        ]
        for statement in ("TRUNCATE TABLE events", "INSERT INTO retention (kind) SELECT 'logs'"):
            with pytest.raises(WarehouseError, match="Not enough privileges"):
                rows(warehouse, statement)


def test_the_replicated_database_statement_parses(warehouse):
    sql = (DEPLOY / "clickhouse/replicated.sql").read_text()
    assert (
        "ENGINE = Replicated(" in warehouse.select("SELECT formatQuery({sql:String}) AS q", sql=sql)[0]["q"]
    )


def test_the_settings_page_lists_every_setting():
    def named(text):
        return set(re.findall(r"RUNMETER_([A-Z_]+)", text))

    page = named((ROOT / "docs/settings.md").read_text())
    assert {name for name in page if not name.startswith((*OPEN_ENDED, "TEST_"))} == set(KNOWN)
    source = "".join(path.read_text() for path in ROOT.glob("[!.t]*/runmeter*/**/*.py"))
    used = named(source)
    assert {name for name in used if not name.startswith(OPEN_ENDED)} - page == set()
