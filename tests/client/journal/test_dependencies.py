"""A finished task is not skipped once something that it depends on has changed."""

import re
import sys
import textwrap

import pytest

import runmeter
from tests.client.journal.jobs import Broken

MODULES = {
    "rates.py": """
        import functools
        FACTOR = 1
        def scale(): return FACTOR
        def indirect(): return scale()
        @functools.cache
        def cached(): return 1 + 0
        def unused(): return 1
    """,
    "late/__init__.py": "",
    "late/first.py": """
        from .second import LIMIT
        def limit(): return LIMIT
        def unused(): return 1
    """,
    "late/second.py": "LIMIT = 1",
}
JOB = """
    import dataclasses, enum, functools, json, rates
    from rates import cached

    def helper(): return 1
    def with_default(extra=1): return extra
    def handle(): return -1
    def callback(): return 1 * 1
    def inner_helper(): return 1 // 1
    def doubled(function):
        @functools.wraps(function)
        def wrapper(): return function() * 2
        return wrapper
    def make(amount): return lambda: amount

    class Base:
        def parse(self): return 1
    class Loader(Base):
        batch = 1
        @property
        def size(self): return self.batch
        @runmeter.task(name="method", ignore=["self"])
        def extract(self): return self.parse()
        @runmeter.task(name="attribute")
        def count(self): return self.size
        def spare(self): return 1
    class Encoder(json.JSONEncoder):
        def default(self, value): return "one"
    class Colour(enum.Enum):
        RED = 1
    @dataclasses.dataclass
    class Config:
        rate: int = 1

    TABLE = {"a": [1]}
    HANDLERS = {"a": handle}
    CONFIG = Config(5)
    STAMP = time.time_ns()
    enclosing = make(1)
    cache, calls = {}, 0

    @runmeter.task
    def lazily():
        from late import first
        return first.limit()
    @runmeter.task
    @doubled
    def decorated(): return 1
    @runmeter.task
    def inner(): return inner_helper()
    @runmeter.task
    def outer(): return inner()
    @runmeter.task
    def passed(function): return function()
    @runmeter.task
    def stateful(key):
        global calls
        cache[key] = calls = calls + 1
    @runmeter.task
    def reads_state(): return len(cache) + calls
    @runmeter.task(ignore=["STAMP"])
    def stamped(): return STAMP
    TASKS = {
        "direct": lambda: helper(),
        "module": lambda: rates.indirect(),
        "wrapped": lambda: cached(),
        "default": lambda: with_default(),
        "table": lambda: [TABLE[key] for key in "a"],
        "dispatch": lambda: HANDLERS["a"](),
        "instance": lambda: CONFIG.rate,
        "field": lambda: Config().rate,
        "closure": lambda: enclosing(),
        "library": lambda: json.dumps(object(), cls=Encoder),
        "enum": lambda: Colour.RED.value,
    }

    with runmeter.run("job"):
        for name, function in TASKS.items():
            runmeter.task(function, name=name)()
        Loader().extract(), Loader().count(), lazily(), decorated(), outer(), passed(lambda: callback())
        stateful(1), stateful(2), reads_state(), stamped()
        fail_until_fixed()
"""
# The task that is affected, the edit, and the name that is reported.
EDITS = [
    ("direct", "helper(): return 1\n", "helper(): return 2\n", "helper"),
    ("module", "FACTOR = 1", "FACTOR = 2", "rates.FACTOR"),
    ("wrapped", "1 + 0", "2 + 0", "rates.cached"),
    ("default", "extra=1", "extra=2", "with_default.extra"),
    ("table", "[1]", "[2]", "TABLE"),
    ("dispatch", "-1", "-2", "handle"),
    ("instance", "Config(5)", "Config(6)", "CONFIG"),
    ("field", "int = 1", "int = 2", "Config.rate"),
    ("closure", "make(1)", "make(2)", "amount"),
    ("library", '"one"', '"two"', "Encoder.default"),
    ("enum", "RED = 1", "RED = 2", "Colour.RED"),
    ("method", "parse(self): return 1", "parse(self): return 2", "Base.parse"),
    ("attribute", "batch = 1", "batch = 2", "Loader.batch"),
    ("lazily", "LIMIT = 1", "LIMIT = 2", "late.second:LIMIT"),
    ("decorated", "* 2", "* 3", "wrapper"),
    ("inner", "1 // 1", "2 // 1", "inner_helper"),
    ("passed", "1 * 1", "2 * 1", "callback"),
]


def write(host, edits=()):
    def edited(text):
        for old, new in edits:
            text = text.replace(old, new)
        return text

    host.write(edited(JOB))
    for name, text in MODULES.items():
        (host.folder / name).parent.mkdir(exist_ok=True)
        (host.folder / name).write_text(edited(textwrap.dedent(text)))


@pytest.fixture
def failed(host, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # an edit may keep a file's size and second
    write(host)
    run = host.fail(JOB)
    host.fix()
    return run


def test_each_change_stops_the_replay_and_is_named(host, failed, capfd):
    write(host, [(old, new) for _, old, new, _ in EDITS])
    settled = []
    for task, _, _, name in EDITS:
        assert runmeter.replay(failed, rerun=settled).exit_code == 1
        said = capfd.readouterr().err
        stop = re.search(r"task (\w+) finished before, but what it depends on has changed \((.*?)\)", said)
        assert stop and (stop[1], name in stop[2]) == (task, True), said
        settled.append(task)
    assert runmeter.replay(failed, rerun=settled).exit_code == 0


def test_comments_unused_code_and_the_state_that_tasks_keep_are_no_change(host, failed):
    edits = [
        ("unused(): return 1", "unused(): return 2"),
        ("spare(self): return 1", "spare(self): return 2"),
        ("def helper(): return 1", 'def helper() -> int:\n        "One."\n        return (1)  # why'),
        ("def limit(): return", 'def limit():\n    "The limit."\n    return'),
        ("import functools", "\n\nimport functools"),
    ]
    write(host, edits)
    assert runmeter.replay(failed).exit_code == 0


def test_a_function_that_is_edited_while_the_job_runs_counts_as_it_was_loaded(host, capfd):
    run = host.fail("""
        def rate(): return 1
        def same(): return 0
        price = runmeter.task(lambda: rate() + same())
        Path(__file__).write_text("\\n" + Path(__file__).read_text().replace("return " + "1", "return 2"))
        with runmeter.run("job"):
            price(), fail_until_fixed()
    """)
    host.fix()
    assert runmeter.replay(run).exit_code == 1
    assert "has changed (rate)" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("params", "name"),
    [
        ({"day": 1, "target": "test"}, "target"),
        ({"day": 1}, "target"),
        ({"day": 1, "target": 2, "x": 0}, "x"),
    ],
)
@pytest.mark.parametrize(("choice", "runs"), [("reuse", 1), ("rerun", 2)])
def test_a_changed_parameter_stops_the_replay_and_is_named(host, unique, capsys, params, name, choice, runs):
    ran = []
    extract = runmeter.task(lambda: ran.append(1), name=unique)

    def job(params=params):
        with runmeter.run(unique, params=params):
            extract(), host.check()

    with pytest.raises(Broken):
        job({"target": 2, "day": 1})
    [run] = host.live
    host.fix()
    assert runmeter.replay(run, job).exit_code == 1
    assert f"has changed (the run's parameter {name})" in capsys.readouterr().err
    assert (runmeter.replay(run, job, **{choice: [unique]}).exit_code, len(ran)) == (0, runs)


def test_a_nested_runs_parameters_count(host, capsys):
    extract = runmeter.task(lambda: 1)

    def body():
        with runmeter.run("child", params={"day": host.is_broken}):
            extract()

    assert runmeter.replay(*host.fail_here(body)).exit_code == 1
    assert "(the run's parameter day of child)" in capsys.readouterr().err


def test_parameters_count_for_tasks_in_worker_processes(host, capfd):
    job = """
        import multiprocessing
        @runmeter.task
        def extract(): did("extract")
        if __name__ == "__main__":
            with runmeter.run("job", params={"day": sys.argv[1]}):
                with multiprocessing.get_context("spawn").Pool(1) as pool:
                    pool.apply(extract)
                fail_until_fixed()
    """
    run = host.fail(job, "monday")
    host.fix()
    assert runmeter.replay(run, [sys.executable, host.folder / "job.py", "tuesday"]).exit_code == 1
    assert "the run's parameter day" in capfd.readouterr().err
    assert (runmeter.replay(run).exit_code, host.executed()) == (0, ["extract"])


def test_reading_a_jobs_code_repeats_none_of_its_warnings(host):
    host.write(r"""
        def pattern(): return "\d"
        with runmeter.run("job"):
            runmeter.task(lambda: pattern())()
    """)
    assert host.python("-Wdefault", "job.py").stderr.count("invalid escape") == 1
