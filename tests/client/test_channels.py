import json
import logging
import warnings

import pytest

import runmeter
from runmeter._recording import channels, logging_bridge

LEVELS = ["trace", "debug", "detailed", "info", "minimal", "warning", "error", "critical"]


def test_channels_form_a_tree_that_can_be_read_in_process(captured):
    with runmeter.run("job") as run:
        run.log.info("begin")
        with run.step("load") as step:
            step.channel("db").warning("slow", code=3, seconds=9)
            mark = runmeter.last_line_number() + 1
            with runmeter.run("child") as child:
                child.log.info("inside")

    assert [channel.name for channel in run.log.descendants()] == ["load", "db", "child"]
    assert runmeter.find_channel(run.id) is run.log
    assert runmeter.find_channel(step.channel("db").id).parent is step.log
    assert runmeter.find_channel("unknown") is None
    assert [line.message for line in run.log.lines()] == ["begin", "slow", "inside"]
    assert [line.message for line in run.log.lines(children=False)] == ["begin"]
    assert run.log.text(since=mark).endswith("INFO     child - inside\n")
    slow = step.log.lines()[0]
    assert (slow.level, slow.code, slow.data) == ("warning", 3, {"seconds": 9})
    assert captured.run("job").logs[1].label == "db"


def test_memory_for_lines_and_channels_is_bounded(captured):
    with runmeter.run("job") as run:
        for number in range(channels.BUFFER_LINES + 10):
            with run.step("row") as step:
                step.log.info("%d", number)
        run.log.info("x" * 50_000)
        lines = run.log.lines()
        assert (len(lines), lines[0].message) == (channels.BUFFER_LINES, "11")
        assert len(lines[-1].message) <= channels.BUFFER_LINE_LENGTH
        assert len(run.log.descendants()) == channels.REMEMBERED_CHANNELS
        assert runmeter.find_channel(run.id) is run.log


@pytest.mark.parametrize(
    ("level", "lowest"),
    [(None, "info"), ("Row Level", "trace"), ("BASIC", "info"), ("minimal", "minimal"), (10, "debug")],
)
def test_a_runs_level_is_inherited(captured, level, lowest):
    with runmeter.run("job", level=level), runmeter.step("a"), runmeter.run("child"), runmeter.step("b"):
        for name in LEVELS:
            getattr(runmeter.channel("part"), name)("text")
    assert [log.level for log in captured.run("child").logs] == LEVELS[LEVELS.index(lowest) :]


@pytest.fixture
def root_logger():
    root = logging.getLogger()
    level = root.level
    yield root
    logging_bridge._patches.undo()
    root.setLevel(level)
    runmeter.mirror_to_logging(False)


def test_logging_and_warnings_go_both_ways_without_echoes(captured, root_logger, caplog):
    with warnings.catch_warnings(record=True) as shown, runmeter.run("job"), runmeter.step("load"):
        warnings.simplefilter("always")
        for _ in range(2):
            runmeter.capture_logging("info")
        runmeter.mirror_to_logging()
        logging.getLogger("app.db").info("%(n)d rows", {"n": 5}, extra={"table": "t"})
        warnings.warn("old", FutureWarning, stacklevel=1)
        runmeter.log.warning("100%")
        try:
            raise OSError("gone")
        except OSError:
            logging.exception("failed")

    logs = captured.run().logs
    assert [(log.step, log.label, log.level, log.message) for log in logs] == [
        ("load", "app.db", "info", "5 rows"),
        ("load", "py.warnings", "warning", "FutureWarning: old"),
        ("load", None, "warning", "100%"),
        ("load", None, "error", "failed"),
    ]
    assert (json.loads(logs[0].data), json.loads(logs[3].data)["type"]) == ({"table": "t"}, "OSError")
    assert caplog.messages == ["5 rows", "100%", "failed"]
    assert [str(warning.message) for warning in shown] == ["old"]
