"""A meter has its true total, or its run has a warning that names it."""

from decimal import Decimal
from fractions import Fraction

import numpy
import pytest

import runmeter

MOST = 2**63 - 1


@pytest.mark.parametrize("late", [False, True], ids=["in its step", "after its step"])
@pytest.mark.parametrize(
    ("amounts", "total"),
    [
        ([0.9] * 1000, 900),
        ([Decimal("0.25")] * 8, 2),
        ([Fraction(1, 3)] * 3 + [2], 3),
        ([numpy.float32(0.1)] * 100, 10),
        ([numpy.int64(2**62), numpy.uint8(3), numpy.True_, True], 2**62 + 5),
        ([5, -8, "4", 1.0], 2),
        ([2**70, -(2**70), 7], 7),
    ],
)
def test_any_kind_of_number_adds_up(captured, amounts, total, late):
    with runmeter.run("job") as run:
        with run.step("load") as step:
            meter = step.meter("megabytes")
            for amount in [] if late else amounts:
                meter.add(amount)
        for amount in amounts if late else []:
            meter.add(amount)
    assert (captured.run().meters, meter.count) == ({"load/megabytes": total}, total)
    assert late or not captured.run().logs


@pytest.mark.parametrize(
    ("count", "recorded", "warning"),
    [
        (lambda meter: meter.set(0.25), 0, "total of 0.25, which is recorded as 0"),
        (lambda meter: (meter.add(5), runmeter.flush(0), meter.add(-8)), 0, "total of -3"),
        (lambda meter: (meter.add(MOST), meter.add(MOST)), MOST, f"total of {2 * MOST:,}"),
        (lambda meter: (meter.add(2), meter.add(float("nan"))), 2, "ignored the count nan"),
        (lambda meter: meter.add(Decimal("Infinity")), 0, "ignored the count Infinity"),
        (lambda meter: meter.add(None), 0, "ignored the count None"),
        (lambda _: runmeter.meter("net", reference=-1).add(), 1, "reference of -1"),
        (lambda _: runmeter.meter("net", bands={"low": 90}).add(), 1, "ignored its bands"),
    ],
)
def test_what_a_meter_cannot_hold_gets_one_warning_at_any_level(captured, count, recorded, warning):
    with runmeter.run("job", level="error") as run:
        for name in ("a", "b", "b"):
            with run.step(name) as step:
                count(step.meter("net"))
    assert captured.run().meters["a/net"] == recorded
    assert [(log.step, log.level) for log in captured.run().logs] == [("a", "warning"), ("b", "warning")]
    assert captured.run().logs[0].message.startswith("meter 'net' ")
    assert warning in captured.run().logs[0].message


def test_bands_may_be_given_after_the_reference(captured):
    with runmeter.run("job") as run:
        run.meter("valid", reference=10)
        run.meter("valid", reference=20, bands={"low": (None, 90)})
    [event] = [event for event in captured.events if event.kind == "meter"]
    assert (event.reference_count, event.bands) == (10, '{"low":[null,90]}')


def test_a_number_as_reference_counts_once_for_each_execution_of_the_step(host):
    host.python("""
        from concurrent.futures import ProcessPoolExecutor
        def check(_):
            runmeter.meter("valid", reference=100, bands={"bad": (None, 90), "ok": (90, None)}).add(10)
        if __name__ == "__main__":
            with runmeter.run(JOB), ProcessPoolExecutor(2) as pool:
                for _ in range(5):
                    with runmeter.step("check"):
                        check(0)
                        list(pool.map(check, range(4)))
    """)
    assert host.rows("count, reference, band", "meters") == [(250, 500, "bad")]
