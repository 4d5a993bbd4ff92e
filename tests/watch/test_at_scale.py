"""Generated nights and months, and what a check reads."""

import pytest

from tests.support.store import rows
from tests.watch.generated import NightlyJob
from tests.watch.rig import DAY, HOUR, IMPORTED, MONDAY

pytestmark = pytest.mark.slow


def test_a_night_of_2000_jobs_gives_exactly_its_18_incidents(watching):
    jobs = [NightlyJob(f"job{n:04}") for n in range(2000)]
    night = MONDAY + DAY
    rig = watching("".join(job.schedule for job in jobs), now=night, notify=False)
    rig.send(*(job.run(night - ago * DAY, details=IMPORTED) for ago in range(1, 8) for job in jobs))

    failed, absent, killed, [empty], fine = jobs[:12], jobs[12:15], jobs[15:17], jobs[17:18], jobs[18:]
    tonight = [job.run(night, "failure", message="connection refused") for job in failed]
    tonight += [job.run(night, None, heartbeat_s=15) for job in killed]
    tonight += [empty.run(night, scale=0), *(job.run(night) for job in fine)]
    rig.send(*tonight, at=night + 6 * HOUR)
    rig.wait(7 * HOUR)

    expected = {"failed": failed, "missed": absent, "lost": killed, "anomaly": [empty]}
    assert rig.open() == sorted((kind, job.name) for kind, some in expected.items() for job in some)


def test_a_clean_month_raises_false_anomalies_on_under_one_run_in_a_thousand(watching):
    jobs = [NightlyJob(f"job{n}") for n in range(150)]
    rig = watching(notify=False)
    for day in range(30):
        rig.send(*(job.run(MONDAY + day * DAY) for job in jobs), at=MONDAY + day * DAY + 8 * HOUR)
    [(judged, odd)] = rows(
        rig.warehouse, "SELECT countIf(note IS NULL), countIf(notEmpty(findings)) FROM watched_runs FINAL"
    )
    assert judged == 23 * len(jobs)
    assert odd < judged / 1000
