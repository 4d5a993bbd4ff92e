import pytest

from tests.support.server import Server


@pytest.fixture(scope="module")
def own_server(tmp_path_factory):
    """For tests that change a whole store, or its tokens."""
    server = Server(tmp_path_factory.mktemp("own")).start()
    yield server.wait_until_ready()
    server.kill()
