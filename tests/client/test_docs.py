"""The examples in the manual, run as they are printed but for the job's name."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


def examples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (DOCS / page).read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "code", examples("python.md", "python"), ids=lambda code: re.findall('"(.*?)"', code)[0]
)
def test_the_python_examples_record_a_successful_run(host, code):
    host.python(re.sub(r'(runmeter\.(?:run|start)\()"(?!load")', r'\1JOB + "', code))
    assert host.rows("status") == ([] if "capture()" in code else [("success",)])


def test_the_exec_example(host, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    host.run(["sh", "-c", examples("any-language.md", "sh")[0].replace("backup", host.job)])
    assert host.rows("step, label, count", "meters") == [("archive", "files", 412)]


@pytest.mark.parametrize(("ending", "code", "status"), [("", 0, "success"), ("exit 3", 3, "failure")])
def test_the_shell_recipe(host, ending, code, status):
    recipe = examples("any-language.md", "sh")[1].replace("backup", host.job)
    assert host.run(["sh", "-ec", recipe + ending]).returncode == code
    assert (host.rows("status"), host.rows("count", "meters")) == ([(status,)], [(412,)])


def run_r(host, edit=lambda code: code):
    [recipe] = examples("any-language.md", "r")
    (host.folder / "job.R").write_text(edit(recipe).replace("iris_updater", host.job))
    return host.run(["Rscript", "job.R"])


needs_r = pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not installed")


@needs_r
def test_the_r_recipe(host):
    done = run_r(host)
    assert (done.returncode, done.stderr, host.rows("status")) == (0, "", [("success",)])
    assert host.rows("JSONExtractString(record, 'Species')", "changes") == [("setosa",)] * 3


@needs_r
def test_the_r_recipe_reports_an_error_and_still_raises_it(host):
    assert run_r(host, lambda code: code.replace("head(iris, 3)", "stop('no \"rows\"')")).returncode == 1
    assert host.rows("status, message") == [("failure", 'no "rows"')]


@needs_r
def test_the_recipes_do_not_fail_a_job_when_the_server_is_down(host, gate):
    assert run_r(host).returncode == 0
    assert host.run(["sh", "-ec", examples("any-language.md", "sh")[1]]).returncode == 0
