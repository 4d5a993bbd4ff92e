import re
import shlex
from pathlib import Path

import runmeter

PAGE = (Path(__file__).parents[3] / "docs" / "replay.md").read_text()
JOB, FROM_PYTHON = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
[COMMANDS] = re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)


def test_the_example_resumes_without_downloading_again(host, capfd):
    run = host.fail(JOB)
    for line in COMMANDS.replace("RUN", run).splitlines():
        program, *arguments = shlex.split(line, comments=True)
        if program == "mkdir":
            (host.folder / arguments[0]).mkdir()
        else:
            assert host.cli(*arguments).exit_code == 0
    assert "downloading" not in capfd.readouterr().out
    assert (host.folder / "out/invoices.txt").read_text().startswith("[(123, datetime.date(2027, 1, 4))")


def test_the_example_from_python(host, capsys):
    run = host.fail(JOB)
    (host.folder / "out").mkdir()
    exec(FROM_PYTHON, {"runmeter": runmeter, "run_id": run})
    assert capsys.readouterr().out.endswith(f"{run} 0 ['download']\n")
