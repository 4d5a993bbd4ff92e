"""Each page's example, run as it is printed."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.server import Server

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture(scope="module")
def own_server(tmp_path_factory):
    """The examples use fixed names, which other tests' runs could share."""
    server = Server(tmp_path_factory.mktemp("docs")).start()
    yield server.wait_until_ready()
    server.kill()


@pytest.mark.parametrize("page", ["import", "talend", "hop", "redcap", "openlineage", "openwferu"])
def test_the_example_prints_what_the_page_shows(own_server, page, tmp_path):
    script, shown = re.search(
        r"```sh\n(.*?)```\s+```text\n(.*?)```", (DOCS / f"{page}.md").read_text(), re.S
    ).groups()
    token = {"TOKEN": own_server.token("send")} if "curl" in script else {}
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    printed = subprocess.check_output(
        ["sh", "-ec", script], env=own_server.env(**token) | path, cwd=tmp_path, text=True
    )
    assert printed == shown
