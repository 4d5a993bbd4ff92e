import re
import shlex
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
PAGES = sorted([*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/*.md")])


def test_the_readmes_first_job_and_questions(launch):
    readme = (CHECKOUT / "README.md").read_text()
    server = launch("up")
    server.python(re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1])
    commands = [shlex.split(line) for line in re.findall(r"^runmeter (?!up)(.*)", readme, re.MULTILINE)]
    said = {command[0]: server.cli(*command).stdout for command in commands}

    assert said["exec"] == "hello\n"
    assert "greet" in said["runs"]
    assert "load_invoices" in said["changes"]
    assert "124" not in said["changes"].split("{")[-1]
    assert said["sql"].split()[-2:] == ["written", "2"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]
