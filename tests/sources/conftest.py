import pytest

from tests.sources.support import Store


@pytest.fixture
def store(warehouse, tmp_path):
    return Store(warehouse, tmp_path)
