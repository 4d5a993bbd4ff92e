import re
import shlex
from pathlib import Path

from runmeter_streams import metrics
from tests.support.samples import a_run

DOCS = Path(__file__).parents[2] / "docs"


def test_the_commands_in_the_manual_run(own_server):
    own_server.send(a_run("9f2c41d0e5"), a_run("another"))
    pages = "".join((DOCS / name).read_text() for name in ("operations.md", "security.md"))
    commands = [
        shlex.split(line, comments=True) for line in re.findall(r"^runmeter (.*)", pages, re.MULTILINE)
    ]
    assert len(commands) > 10
    for arguments in commands:
        own_server.cli(*arguments)
    assert own_server.rows("SELECT run_id, record FROM changes") == [("another", '{"id": 1234}')]


def test_the_manual_lists_every_metric():
    def names(text):
        return {name.removesuffix("_total") for name in re.findall(r"[`\"](runmeter_\w+)[`\"]", text)}

    assert names((DOCS / "operations.md").read_text()) == names(Path(metrics.__file__).read_text())
