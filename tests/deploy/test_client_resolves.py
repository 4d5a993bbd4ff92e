"""Where the client's requirements can be met. The resolver mostly waits, so the cases run together."""

import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import pytest

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
CLIENT = PROJECT["dependencies"]
PYTHONS = ("3.10", "3.11", "3.12", "3.13", "3.14", "3.15")
AIRFLOW_RELEASES = {"2.11.0": "2025-05-21", "2.11.2": "2026-03-20"}

pytestmark = pytest.mark.slow


def resolve(requirements, python, *options):
    command = [sys.executable, "-m", "uv", "pip", "compile", "-", "--quiet", "--no-header", "--no-annotate"]
    command += ["--python", sys.executable, "--python-version", python, *options]
    return set(subprocess.check_output(command, input="\n".join(requirements), text=True).splitlines())


def test_the_client_is_at_most_six_wheels_even_on_alpine():
    def wheels(target):
        python, machine = target
        return resolve(
            CLIENT, python, f"--python-platform={machine}-unknown-linux-musl", "--only-binary=:all:"
        )

    with ThreadPoolExecutor() as pool:
        assert set(map(len, pool.map(wheels, product(PYTHONS, ("x86_64", "aarch64"))))) <= {5, 6}


def test_the_client_resolves_beside_airflow():
    """Airflow's constraints pin what was newest at its release, so the client must do with those."""

    def together(version):
        requirements = [f"apache-airflow=={version}", *CLIENT]
        return resolve(requirements, "3.10", "--exclude-newer", AIRFLOW_RELEASES[version])

    with ThreadPoolExecutor() as pool:
        assert all("sqlalchemy==1.4.54" in pins for pins in pool.map(together, AIRFLOW_RELEASES))


def test_the_job_hosts_extras_resolve_on_the_oldest_python():
    extras = [
        need for extra in ("kafka", "avro", "import") for need in PROJECT["optional-dependencies"][extra]
    ]
    assert any(pin.startswith("stamina==") for pin in resolve([*CLIENT, *extras], PYTHONS[0]))
