import pytest

from runmeter_web.reader import Reader
from tests.support.server import Server


@pytest.fixture
def reader(warehouse):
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
