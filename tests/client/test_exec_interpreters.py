"""A job is named after its script and fails with its real error, whatever runs it."""

import shlex
import sys
from pathlib import Path

import pytest

from runmeter._exec.error_reports import error_in
from runmeter._exec.job_names import job_name
from tests.support.server import RUNMETER

PYTHON = Path(sys.executable).name
JAVA = 'class Load { public static void main(String[] a) { throw new IllegalStateException("no rows"); } }'
SCRIPTS = [
    (f"{PYTHON} -u", "py", "raise ValueError('no\\nrows')", "ValueError: no rows"),
    (PYTHON, "py", "x = (1 +", "SyntaxError: '(' was never closed"),
    (
        "Rscript --vanilla",
        "R",
        "f <- function() { as.integer('a'); stop('no rows') }; g <- function() f(); g()",
        "Error in f() : no rows",
    ),
    (
        "R -q -f",
        "R",
        "lm(Sepal.Length ~ nope, iris)",
        "Error in eval(predvars, data, env) : object 'nope' not found",
    ),
    ("node", "js", "throw Object.assign(new TypeError('no rows'), {code: 1})", "TypeError: no rows"),
    ("env A=1 nice -n 5 node", "mjs", "await Promise.reject('no rows')", "no rows"),
    ("timeout -k 1 60 perl -w", "pl", "use Carp; sub f { confess 'no rows' } f()", "no rows at NAME line 1."),
    ("bash -euo pipefail", "sh", "if then", "NAME: line 1: syntax error near unexpected token `then'"),
    ("java -Xshare:auto -XX:TieredStopAtLevel=1", "java", JAVA, "java.lang.IllegalStateException: no rows"),
]


@pytest.mark.parametrize(
    ("starter", "suffix", "code", "error"), SCRIPTS, ids=[script[0] for script in SCRIPTS]
)
def test_a_failing_script(host, starter, suffix, code, error):
    name = f"{host.job}.{suffix}"
    (host.folder / name).write_text(code)
    words = [sys.executable if word == PYTHON else word for word in starter.split()]

    done = host.run([*RUNMETER, "exec", "--", *words, name])

    message = f"exit code {done.returncode}: {error.replace('NAME', name)}"
    assert host.rows("job, status, message") == [(name, "failure", message)]


def test_an_error_that_php_prints_among_its_data_is_the_message(host):
    script = "echo row; echo 'Fatal error: Uncaught Exception: no rows'; echo '#0 {main}'; exit 255"
    host.run([*RUNMETER, "exec", "--job", host.job, "--", "sh", "-c", script])
    assert host.rows("message") == [("exit code 255: Fatal error: Uncaught Exception: no rows",)]
    assert host.rows("count()", "logs", "AND message = 'row'") == [(0,)]


NAMES = {
    "/usr/bin/python3.12 -X dev -W ignore jobs/load.py --day 3": "load.py",
    "python -um etl.load run": "etl.load",
    "python -c 'print(1)' load.py": "python",
    "python - load.py": "python",
    "Rscript -e 'f()'": "Rscript",
    "R --no-save --file=load.R": "load.R",
    "R CMD BATCH --no-save load.R": "load.R",
    "node --require dotenv/config load.js": "load.js",
    "npm run load": "load",
    "bundle exec ruby -I lib load.rb": "load.rb",
    "perl -pe s/a/b/ data.txt": "perl",
    "php -d memory_limit=1G load.php": "load.php",
    "java -Xmx2g -jar /opt/load.jar input": "load.jar",
    "java -cp lib/x.jar org.acme.Load": "org.acme.Load",
    "julia --project=. -t 4 load.jl": "load.jl",
    "pwsh -NoProfile -ExecutionPolicy Bypass -File load.ps1": "load.ps1",
    "pwsh -Command '& ./load.ps1 -Day 3'": "load.ps1",
    "uv run --with polars python load.py": "load.py",
    "uv sync": "uv",
    "poetry run python -m load": "load",
    "conda run -n etl Rscript load.R": "load.R",
    "sudo -u etl flock -n /run/lock nice -10 timeout 1h ./load.sh": "load.sh",
    "env -i -- A=1 pg_dump sales": "pg_dump",
    "env -S 'python -u load.py'": "load.py",
    "bash -lc 'cd /srv && . env/bin/activate && A=1 python load.py >log 2>&1'": "load.py",
    "sh -c 'pg_dump sales | gzip'": "pg_dump",
    "sh -c 'exit 1'": "sh",
    "sh -s -- argument": "sh",
    "rsync -a here there": "rsync",
}


def test_the_job_is_named_after_the_script():
    assert {line: job_name(shlex.split(line)) for line in NAMES} == NAMES


REPORTS = {
    "load.rb:2:in 'Object#f': no rows (RuntimeError)": "{}\n\tfrom load.rb:4:in '<main>'",
    "Fatal error: Uncaught Exception: no rows in /load.php:2": (
        "PHP {}\nStack trace:\n#0 /load.php(3): f()\n#1 {{main}}\n  thrown in /load.php on line 2"
    ),
    "no such table": '{}\n    while executing\n"load"\n    (file "load.tcl" line 1)',
    "A.java:1: error: no statement": "{}\nclass A {{ x; }}\n          ^\n1 error\nerror: compilation failed",
    "no rows": (
        "ERROR: LoadError: {}\nStacktrace:\n [1] error(s::String)\n   @ Base ./error.jl:35\n"
        "in expression starting at /load.jl:1"
    ),
    "no files": "Exception: /load.ps1:1\nLine |\n   1 |  throw 'x'\n     |  ~~~~~~~~~\n     | {}",
    "panic: no rows": "{}\n\ngoroutine 1 [running]:\nmain.main()\n\t/load.go:4 +0x25\nexit status 2",
    "KeyError: 'id'": (
        'Traceback (most recent call last):\n  File "a.py", line 1\n{}\nmake: *** [all] Error 1'
    ),
    "cp: cannot stat 'a'": "Error in f() : an earlier one\nExecution halted\n{}",
}


def test_the_error_is_found_in_other_interpreters_reports():
    assert [error_in(report.format(error).split("\n")) for error, report in REPORTS.items()] == list(REPORTS)
