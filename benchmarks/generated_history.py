"""A long generated history, made inside ClickHouse so that 100 million events load in minutes.

Each run starts, passes through steps that count rows and log lines, and ends; one in fifty fails, and
every other one is a child. The events come from a formula, and the folds from those events.
`check` compares one run's folds with what a worker makes of its events.
"""

import hashlib
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from string import Template

import msgspec

from runmeter_common.settings import Settings
from runmeter_schemas.events import Event, Message, RunHeader
from runmeter_warehouse.connection import Warehouse
from runmeter_warehouse.migrate import migrate
from tests.support.store import put, rows

JOBS = 500
EVENTS_AT_ONCE = 2_000_000
RARE_TEXT = "checksum mismatch"

# Run `n` began `n` gaps ago. Its events are: the start; for each step a start, a meter, two lines and an end;
# more lines; the end.
EVENTS = Template("""
SELECT
    $first + intDiv(number, $size) AS n,
    toInt64(number % $size) AS seq,
    lower(hex(MD5(toString(n)))) AS run_id,
    cityHash64(n) % 50 = 0 AS fails,
    intDiv((20 + cityHash64(n % $jobs) % 3000) * (90 + cityHash64(n, 1) % 20) * 10000, $size) AS tick_us,
    toInt64($now_us - (n % $ring + 1) * $gap_us + seq * tick_us) AS at,
    seq BETWEEN 1 AND 5 * $steps AS in_step,
    multiIf(
        seq = 0, 'run_start', seq = $size - 1, 'run_end', NOT in_step, 'log',
        ['step_end', 'step_start', 'meter', 'log', 'log'][seq % 5 + 1]
    ) AS kind,
    if(in_step, concat('step_', toString(intDiv(seq - 1, 5))), '') AS step,
    cityHash64(n, seq) AS noise,
    multiIf(kind != 'log', NULL, fails AND seq = $size - 2, 'error', noise % 40 = 0, 'warning', 'info')
        AS level,
    multiIf(
        level = 'error', concat('timeout after ', toString(noise % 90), ' s waiting for db', toString(n % 7)),
        level = 'warning',
            concat(if(noise % 40000 = 0, '$rare', 'late file'), ' in batch ', toString(noise % 99991)),
        level = 'info',
            concat('loaded ', toString(noise % 9973), ' rows from /data/in/part-', toString(seq), '.csv'),
        NULL
    ) AS message,
    multiIf(kind = 'step_end', 'success', kind != 'run_end', NULL, fails, 'failure', 'success') AS status,
    toInt64(multiIf(kind = 'step_end', 4, kind = 'run_end', seq, NULL) * tick_us) AS duration_us,
    if(kind = 'meter', ['read', 'written', 'rejected'][intDiv(seq, 5) % 3 + 1], NULL) AS label,
    if(kind = 'meter', toInt64(noise % 100000), NULL) AS count,
    if(kind = 'run_end', $size, NULL) AS sent,
    concat('job_', toString(n % $jobs)) AS job,
    concat('project_', toString(n % $jobs % 12)) AS project,
    lower(hex(MD5(toString($parent)))) AS parent_id
FROM numbers($count * $size)
""")
_NO_END = "(-9223372036854775808, 0, '', -1, '')"
_ENDING = "(seq, at, ifNull(status, ''), ifNull(duration_us, -1), '')"
_IDENTITY = "0x9E3779B97F4A7C15 + toUInt64(seq)"
INSERTS = (
    """INSERT INTO events (kind, run_id, emitter, seq, ts, step, level, message, status, duration_us,
        label, count, sent, received_at)
    SELECT kind, run_id, 1, seq, fromUnixTimestamp64Micro(at) AS ts, step, level, message, status,
        duration_us, label, count, sent, ts FROM generated""",
    f"""INSERT INTO step_folds (run_id, step, emitter, part, started_at, ending)
    SELECT run_id, step, 1, 0, fromUnixTimestamp64Micro(at - duration_us), {_ENDING}
    FROM generated WHERE kind = 'step_end'""",
    """INSERT INTO meter_folds (run_id, step, label, emitter, part, latest)
    SELECT run_id, step, label, 1, 0, (seq, at, count) FROM generated WHERE kind = 'meter'""",
    f"""INSERT INTO run_folds (run_id, job, project, context, parent_id, started_at, ending, first_error,
        first_seen_at, last_seen_at, first_received_at, last_received_at, stored_at,
        event_ids, error_ids, warning_ids, emitter, sent, dropped)
    SELECT
        run_id, any(job), any(project), 'generated', nullIf(any(parent_id), run_id),
        fromUnixTimestamp64Micro(min(at)) AS began, max(if(kind = 'run_end', {_ENDING}, {_NO_END})),
        min(if(level = 'error', (at, seq, ifNull(message, '')), (9223372036854775807, 0, ''))),
        began, fromUnixTimestamp64Micro(max(at)) AS ended, began, ended, ended,
        groupArray({_IDENTITY}), groupArrayIf({_IDENTITY}, level = 'error'),
        groupArrayIf({_IDENTITY}, level = 'warning'), 1, max(sent), 0
    FROM generated GROUP BY run_id""",
)


def events_sql(first, count, size, *, now_us, gap_us, parent="n - n % 2", steps=None, ring=2**62):
    steps = min(20, (size - 3) // 5) if steps is None else steps
    return EVENTS.substitute(locals(), jobs=JOBS, rare=RARE_TEXT)


def add_runs(warehouse, first, count, size, **shape):
    """Runs number `first` and on, of `size` events each."""
    at_once = max(1, EVENTS_AT_ONCE // size)
    with warehouse.client() as client:
        for start in range(first, first + count, at_once):
            generated = events_sql(start, min(at_once, first + count - start), size, **shape)
            for insert in INSERTS:
                client.command(insert.replace("FROM generated", f"FROM ({generated})"))


def check(warehouse, run_id):
    """Store one run's events again with the workers' own code. Any fold that differs would change a view."""
    where = f"WHERE run_id = '{run_id}'"

    def views():
        return [
            rows(warehouse, f"SELECT * FROM {view} {where} ORDER BY ALL")
            for view in ("run_facts", "steps", "meters")
        ]

    before = views()
    fields = "seq, kind, step, level, message, status, duration_us, label, count, sent"
    events = warehouse.select(f"SELECT toUnixTimestamp64Micro(e.ts) AS ts, {fields} FROM events AS e {where}")
    assert not put(warehouse, Message(RunHeader(run_id), msgspec.convert(events, list[Event]), emitter=1))
    assert views() == before and all(before)


def run_id_of(number):
    return hashlib.md5(str(number).encode()).hexdigest()


def settle(warehouse):
    """Wait for the merges that ClickHouse chooses to make."""
    quiet = 0
    while quiet < 3:
        quiet = 0 if rows(warehouse, "SELECT 1 FROM system.merges") else quiet + 1
        time.sleep(0.5)


def in_store(home, work, *arguments):
    """Call `work(warehouse, *arguments)` in a process of its own: each can open only one embedded store."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_work_in_store, str(home), work, arguments).result()


def _work_in_store(home, work, arguments):
    with closing(Warehouse(Settings({"HOME": home}))) as warehouse:
        migrate(warehouse)
        return work(warehouse, *arguments)
