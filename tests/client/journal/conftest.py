import pytest

from runmeter_cli.local_kafka import free_port
from tests.client.journal.jobs import Host


@pytest.fixture(scope="session")
def _offline(tmp_path_factory):
    """One spool for all, with no server behind it."""
    return {
        "HOME": tmp_path_factory.mktemp("offline"),
        "URL": f"http://127.0.0.1:{free_port()}",
        "EXIT_WAIT": 0,
    }


@pytest.fixture
def host(tmp_path, monkeypatch, _offline):
    """A job's host, for this process and for those that it starts."""
    for name, value in {**_offline, "JOURNALS": tmp_path / "journals"}.items():
        monkeypatch.setenv(f"RUNMETER_{name}", str(value))
    return Host(tmp_path)
