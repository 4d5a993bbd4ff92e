"""Compare a store's views with what its jobs say that they did."""

import base64
import re
from collections import Counter, defaultdict

from tests.faults import tally

LINES = """
    SELECT concat('log|', step, '|', level, '|', message) FROM logs WHERE run_id = {id:String}
    UNION ALL
    SELECT concat('change|', step, '|', object, '|', record) FROM changes WHERE run_id = {id:String}"""
# Meter totals and heartbeats are sent on a timer, so no job can tally them.
KINDS = "SELECT run_id, toString(kind) AS name, count() AS count FROM events FINAL GROUP BY run_id, kind"
TIMED = ("meter", "heartbeat")


class Audit:
    def __init__(self):
        self.problems = []
        self.totals = Counter()

    def examine(self, warehouse, tallies, poison):
        self.warehouse = warehouse
        runs = self._by("job", "SELECT * FROM runs")
        self.steps = self._by("run_id", "SELECT * FROM steps")
        self.meters = self._by("run_id", "SELECT * FROM meters")
        self.kinds = self._by("run_id", KINDS)
        known = {row["run_id"] for rows in runs.values() for row in rows}
        for orphan in (self.steps | self.meters | self.kinds).keys() - known:
            self.problems.append(f"run {orphan} has events, but is not in `runs`")
        for path in tallies:
            for possible in tally.read(path):
                self._examine_run(possible, runs.pop(possible[0].job, []))
        self.problems += [f"{job}: no job ran this" for job in runs]
        self._examine_dead_letters(poison)

    def _by(self, column, sql):
        groups = defaultdict(list)
        for row in self.warehouse.select(sql):
            groups[row[column]].append(row)
        return groups

    def _examine_run(self, possible, rows):
        job = possible[0].job
        self.totals["jobs killed inside a call"] += len(possible) - 1
        if len(rows) != 1:
            if rows or None not in possible:
                self.problems.append(f"{job}: {len(rows)} rows in `runs`")
            return
        [row] = rows
        with self.warehouse.client() as client:
            lines = client.raw_query(LINES, {"id": row["run_id"]}, fmt="TSVRaw").decode().splitlines()
        verdicts = [(list(self._differences(run, row, lines)), run) for run in possible if run]
        differences, run = min(verdicts, key=lambda verdict: len(verdict[0]))
        self.problems += [f"{job}: {difference}" for difference in differences]
        self.totals.update(
            {
                "runs": 1,
                "events emitted, by the jobs' tally": run.events,
                "of those, stored": self._tallied_kinds(row).total(),
                "counted as dropped": row["events_dropped"],
                "meter totals and heartbeats stored": row["events_received"]
                - self._tallied_kinds(row).total(),
            }
        )

    def _tallied_kinds(self, row):
        return Counter(
            {one["name"]: one["count"] for one in self.kinds[row["run_id"]] if one["name"] not in TIMED}
        )

    def _differences(self, run, row, lines):
        kinds, dropped = self._tallied_kinds(row), row["events_dropped"]
        missing = run.events - kinds.total()
        levels = Counter(line.split("|", 3)[2] for line in lines)
        ended = row["status"] not in ("running", "lost")
        facts = [
            ("status", row["status"] if ended else None, run.status),
            ("project", row["project"], "faults"),
            ("a start by the job's clock", _within(row["started_at"], run.clock), True),
            ("a duration by no clock", 0 <= (row["duration_ms"] or 0) < 3_000_000, True),
            ("lines shown twice", len(lines) - len(set(lines)), 0),
            ("lines that nobody wrote", sorted(set(lines).difference(run.lines))[:3], []),
            ("lines", len(lines), kinds["log"] + kinds["summary"]),
            ("errors", row["errors"], levels["error"]),
            ("warnings", row["warnings"], levels["warning"]),
            (
                "events_received",
                row["events_received"],
                sum(one["count"] for one in self.kinds[row["run_id"]]),
            ),
            ("events_expected", row["events_expected"], row["events_received"] + dropped if ended else None),
            ("events missing but not counted as dropped", missing - min(max(missing, 0), dropped), 0),
        ]
        if missing == len(run.lines) - len(lines):  # no step's start or end was dropped
            facts += self._step_facts(run, row)
        facts += self._meter_facts(run, row, exact=dropped == missing)
        return (f"{name}: {seen}, not {expected}" for name, seen, expected in facts if seen != expected)

    def _step_facts(self, run, row):
        seen = {
            one["step"]: (
                one["executions"],
                one["failures"],
                one["status"] if one["ended_at"] else "open",
            )
            for one in self.steps[row["run_id"]]
        }
        expected = {
            step: (count, run.failed[step], _step_status(run, step)) for step, count in run.begun.items()
        }
        return [("steps", seen, expected)]

    def _meter_facts(self, run, row, exact):
        """What a step had counted when its job was killed is published only once a second."""
        seen = Counter({one["step"]: one["count"] for one in self.meters[row["run_id"]]})
        for step in seen | run.counted:
            least, most = run.settled[step] if exact else 0, run.counted[step]
            yield f"the meter of {step}", seen[step], min(max(seen[step], least), most)

    def _examine_dead_letters(self, poison):
        found = Counter()
        for letter in self.warehouse.select("SELECT * FROM dead_letters"):
            payload = letter["payload"].encode()
            payload = base64.b64decode(payload) if letter["encoding"] == "base64" else payload
            if mark := re.search(rb"poison-[0-9a-f]{12}", payload):
                found[mark[0].decode()] += 1
            elif letter["reason"].startswith("a damaged line") and b"\0" in payload:
                self.totals["lines torn by a kill"] += 1
            else:
                self.problems.append(f"a dead letter from {letter['origin']}: {letter['reason']}")
        self.totals["poison messages set aside"] += found.total()
        found.subtract(poison)
        self.problems += [f"{mark}: {extra + 1} dead letters" for mark, extra in found.items() if extra]


def _step_status(run, step):
    return "open" if run.begun[step] > run.ended[step] else "failure" if run.failed[step] else "success"


def _within(started_at, clock):
    return started_at is not None and -1 < started_at.timestamp() - clock < 600
