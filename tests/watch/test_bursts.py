from runmeter_watch.bursts import Burst


def waits(batches):
    """For one batch a second, the seconds at which the watch would wait."""
    burst, waited = Burst(), []
    for second, events in enumerate(batches):
        burst.note(events, second)
        waited += [second] * burst.is_on(second)
    return waited


def test_the_watch_waits_for_a_burst_but_not_for_steady_or_lasting_load():
    assert waits([2500] * 100) == []
    assert waits([0, 50_000, 50_000, 0, 0, 0, 0]) == [1, 2, 3, 4]
    assert waits([50_000] * 200) == list(range(41))
