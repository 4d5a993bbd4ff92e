"""Questions about all of history, beside MariaDB with the same generated events in Talend's AMC tables.

MariaDB has a covering index for each question, fresh statistics, and a buffer pool that holds everything.
runmeter is asked through its public views, as a user's own SQL would be. It is asked just after loading,
and again with each table merged into one part, which is its best case. All answers must be equal.
The full size is `--events 10000000`.
"""

import statistics
import tempfile
import time
from pathlib import Path

import click

from benchmarks.generated_history import RARE_TEXT, add_runs, check, events_sql, in_store, run_id_of, settle
from runmeter_sources.talend.rows import LOGS, METER, STATS
from tests.support.mariadb import create_table, running_mariadb
from tests.support.store import rows

EVENTS_PER_RUN = 100
SHAPE = {"now_us": 1_790_000_000_000_000, "gap_us": 86_400_000_000 // 500, "steps": 12}
TUNING = (
    "--innodb-buffer-pool-size=6G",
    "--innodb-log-file-size=1G",
    "--tmp-table-size=1G",
    "--max-heap-table-size=1G",
)

# Each AMC column, from the generated events.
_COLUMNS = {
    "moment": "toDateTime(intDiv(at, 1000000), 'UTC')",
    "pid": "left(run_id, 20)",
    **dict.fromkeys(("father_pid", "root_pid"), "left(parent_id, 20)"),
    "context": "'generated'",
    "origin": "nullIf(step, '')",
    "message_type": "if(status IS NULL, 'begin', 'end')",
    "message": "coalesce(status, message)",
    "duration": "intDiv(duration_us + 500, 1000)",
    "priority": "transform(level, ['warning', 'error'], [4, 5], 3)",
    "type": "'tWarn'",
    **{name: name for name in ("project", "job", "label", "count")},
}
TABLES = {
    "stats": (
        STATS,
        "kind NOT IN ('meter', 'log')",
        ["pid", "message_type, origin, job, message, duration, moment"],
    ),
    "meter": (METER, "kind = 'meter'", ["pid", "label, job, count"]),
    "log": (LOGS, "kind = 'log'", ["pid", "priority, job, moment"]),
}
_RUN_ENDS = "FROM stats WHERE message_type = 'end' AND origin IS NULL"
# Each question in runmeter's SQL, then in MariaDB's.
QUESTIONS = {
    "Runs and failures by job": (
        "SELECT job, count(), countIf(status = 'failure') FROM runs GROUP BY job",
        f"SELECT job, count(*), sum(message = 'failure') {_RUN_ENDS} GROUP BY job",
    ),
    "Outcomes by day": (
        "SELECT toDate(ended_at) AS day, status, count() FROM runs GROUP BY day, status",
        f"SELECT date(moment), message, count(*) {_RUN_ENDS} GROUP BY 1, 2",
    ),
    "Total and longest time by job": (
        "SELECT job, sum(duration_ms), max(duration_ms) FROM runs GROUP BY job",
        f"SELECT job, sum(duration), max(duration) {_RUN_ENDS} GROUP BY job",
    ),
    "Time by job and step": (
        "SELECT job, step, sum(s.duration_ms) FROM steps AS s JOIN runs USING run_id GROUP BY job, step",
        "SELECT job, origin, sum(duration) FROM stats "
        "WHERE message_type = 'end' AND origin IS NOT NULL GROUP BY origin, job",
    ),
    "Rows by job and meter": (
        "SELECT job, label, sum(count) FROM meters JOIN runs USING run_id GROUP BY job, label",
        "SELECT job, label, sum(count) FROM meter GROUP BY label, job",
    ),
    "Log lines by day and level": (
        "SELECT toDate(ts) AS day, level != 'info' AS bad, count() FROM logs GROUP BY day, bad",
        "SELECT date(moment), priority > 3, count(*) FROM log GROUP BY 1, 2",
    ),
    "Lines that hold some text": (
        f"SELECT left(run_id, 20), message FROM logs WHERE message ILIKE '%{RARE_TEXT}%'",
        f"SELECT pid, message FROM log WHERE message LIKE '%{RARE_TEXT}%'",
    ),
}


def timed(ask, sql, repeats):
    """The sorted answer, from a first run that also warms up, and the later runs' times in ms."""
    answer, times = sorted(map(tuple, ask(sql))), []
    for _ in range(repeats):
        began = time.perf_counter()
        ask(sql)
        times.append(1000 * (time.perf_counter() - began))
    return answer, times


def with_runmeter(warehouse, runs, folder, repeats):
    add_runs(warehouse, 0, runs, EVENTS_PER_RUN, **SHAPE)
    check(warehouse, run_id_of(1))
    generated = events_sql(0, runs, EVENTS_PER_RUN, **SHAPE)
    with warehouse.client() as client:
        for table, (columns, condition, _) in TABLES.items():
            values = ", ".join(f"{_COLUMNS.get(column, 'NULL')} AS amc_{column}" for column in columns)
            client.command(
                f"INSERT INTO FUNCTION file('{folder}/{table}.tsv', TSV) "
                f"SELECT {values} FROM ({generated}) WHERE {condition}"
            )
    settle(warehouse)
    [(size,)] = rows(
        warehouse, "SELECT sum(bytes_on_disk) FROM system.parts WHERE active AND database = currentDatabase()"
    )

    def ask(sql):
        # Otherwise a repeated question would skip the rows that did not match the time before.
        return rows(warehouse, f"{sql} SETTINGS use_query_condition_cache = 0")

    loaded = [timed(ask, ours, repeats) for ours, _ in QUESTIONS.values()]
    with warehouse.client() as client:
        for table in ("events", "run_folds", "step_folds", "meter_folds"):
            client.command(f"OPTIMIZE TABLE {table} FINAL")
    return loaded, [timed(ask, ours, repeats) for ours, _ in QUESTIONS.values()], size


def with_mariadb(folder, repeats):
    with (
        running_mariadb(*TUNING) as database,
        database.connect(local_infile=True, autocommit=True) as connection,
    ):
        cursor = connection.cursor()

        def ask(sql):
            cursor.execute(sql)
            return cursor.fetchall()

        ask("CREATE DATABASE amc")
        ask("USE amc")
        for table, (columns, _, indexes) in TABLES.items():
            # One byte a character, compared as bytes: quicker, and short enough for the covering indexes.
            ask(f"{create_table(table, columns)} CHARACTER SET latin1 COLLATE latin1_bin")
            ask(f"LOAD DATA LOCAL INFILE '{folder}/{table}.tsv' INTO TABLE {table}")
            ask(f"ALTER TABLE {table} {', '.join(f'ADD INDEX ({index})' for index in indexes)}")
            ask(f"ANALYZE TABLE {table}")
        [(size,)] = ask(
            "SELECT sum(data_length + index_length) FROM information_schema.tables WHERE table_schema = 'amc'"
        )
        return [timed(ask, theirs, repeats) for _, theirs in QUESTIONS.values()], int(size)


def spread(times):
    return f"{statistics.median(times):,.0f} ({min(times):,.0f} to {max(times):,.0f})"


@click.command(help=__doc__)
@click.option("--events", default=2_000_000, show_default=True)
@click.option("--repeats", default=5, show_default=True)
def main(events, repeats):
    with tempfile.TemporaryDirectory() as folder:
        loaded, merged, our_size = in_store(
            Path(folder, "home"), with_runmeter, events // EVENTS_PER_RUN, folder, repeats
        )
        theirs, their_size = with_mariadb(folder, repeats)
    heading = f"At {events:,} events, in ms: median (range) of {repeats}"
    print(f"| {heading} | MariaDB | runmeter, just loaded | It is | Fully merged | It is |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, (expected, slow), *ours in zip(QUESTIONS, theirs, loaded, merged, strict=True):
        cells = [name, spread(slow)]
        for answer, times in ours:
            assert answer and answer == expected, (name, answer[:3], expected[:3])
            cells += spread(times), f"{statistics.median(slow) / statistics.median(times):.1f}x"
        print(f"| {' | '.join(cells)} |")
    sizes = f"{their_size / 1e6:,.0f} | {our_size / 1e6:,.0f} | {their_size / our_size:.1f}x"
    print(f"| Disk, in MB | {sizes} | | |")


if __name__ == "__main__":
    main()
