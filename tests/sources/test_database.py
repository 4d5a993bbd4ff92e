from contextlib import closing

import pytest

from runmeter_sources.importing.database import Database
from runmeter_sources.talend.rows import LOGS
from tests.sources.support import job_log, lines, log, meter, pipeline_row, run_import, stat, transform
from tests.sources.test_follow import Recorder
from tests.support.mariadb import AMC_TABLES, create_table, program, running_mariadb
from tests.support.server import Process

RCC_JOB_LOG = """CREATE TABLE rcc_job_log (id bigint PRIMARY KEY AUTO_INCREMENT, log_date datetime,
    project varchar(128), instance varchar(128), script_name varchar(128), script_run_time datetime,
    job_summary_data mediumtext, job_duration double, level enum('SUCCESS', 'DEBUG', 'ERROR'))"""


@pytest.fixture(scope="module")
def mariadb():
    if not program("mariadbd"):
        pytest.skip("MariaDB's server is not installed")
    with running_mariadb("--innodb-log-file-size=8M", "--innodb-flush-log-at-trx-commit=0") as database:
        yield database


@pytest.fixture
def cursor(mariadb, unique):
    with closing(mariadb.connect(autocommit=True)) as connection, connection.cursor() as cursor:
        cursor.execute(f"CREATE DATABASE {unique}")
        cursor.execute(f"USE {unique}")
        for name, columns in AMC_TABLES.items():
            cursor.execute(create_table(name, columns))
        yield cursor


def insert(cursor, table, *rows):
    values = [[None if cell == "" else cell for cell in row] for row in rows]
    cursor.executemany(f"INSERT INTO `{table}` VALUES ({', '.join(['%s'] * len(rows[0]))})", values)


def test_tables_are_found_by_their_columns(server, mariadb, cursor, unique, tmp_path):
    insert(cursor, "amcstats", stat("begin", job=unique), stat("end", "success", 2030, job=unique))
    insert(cursor, "amcmeter", *[meter(1, job=unique)] * 2)
    cursor.execute(create_table("meter", LOGS))
    insert(cursor, "meter", *[log("late", job=unique)] * 2)
    cursor.execute("CREATE TABLE customers (id int, name text)")
    cursor.execute(RCC_JOB_LOG)
    insert(cursor, "rcc_job_log", [7, *job_log({"rows": [{"k": 1}]}, script_name=unique).values()])
    snapshot = pipeline_row(pipelineName=unique, pipelineLogChannelId=unique, **transform(written=5))
    times = ("loggingDate", "pipelineStart", "pipelineEnd")
    definitions = (f"{name.lower()} {'datetime(3)' if name in times else 'text'}" for name in snapshot)
    cursor.execute(f"CREATE TABLE `pipelines-logging` ({', '.join(definitions)})")
    insert(cursor, "pipelines-logging", list(snapshot.values()))

    assert "8 rows read, 8 accepted" in run_import(server, mariadb.url(unique)).stdout
    (path := tmp_path / "meter_file.txt").write_text(lines(*[meter(1, job=unique)] * 2))
    assert "4 rows read" in run_import(server, mariadb.url(unique), "--table", "amcmeter", path).stdout
    assert server.rows(
        "SELECT source, any(duration_ms), any(warnings), sum(count) FROM runs JOIN meters USING run_id "
        f"WHERE job = '{unique}' GROUP BY 1 ORDER BY 1"
    ) == [("hop", 8500, 0, 5), ("redcap", 1500, 0, 1), ("talend", 2030, 2, 2)]


def test_a_failed_login_is_reported_without_the_password(server, mariadb):
    done = run_import(server, mariadb.url("amc", "nobody:hunter2"), check=False)
    assert (done.returncode, "Access denied" in done.stderr, "hunter2" in done.stderr) == (1, True, False)


def test_following_finds_identical_and_late_rows_across_restarts(mariadb, cursor, unique, tmp_path):
    def poll_after_restart():
        session = Recorder(tmp_path)
        database = Database(session, mariadb.url(unique))
        database.poll()
        database.engine.dispose()
        seen.update({event.seq: event.count for event in session.sent})
        return len(session.sent), sum(seen.values())

    seen = {}
    insert(
        cursor, "amcmeter", *(meter(1, moment=f"2026-03-14 02:{n // 60:02}:{n % 60:02}") for n in range(1000))
    )
    assert poll_after_restart() == (1000, 1000)
    assert poll_after_restart() == (0, 1000)
    insert(cursor, "amcmeter", meter(1, moment="2026-03-14 02:16:39"))
    assert poll_after_restart() == (2, 1001)
    insert(cursor, "amcmeter", meter(10, moment="2026-03-14 02:16:00"))
    assert poll_after_restart() == (202, 1011)
    insert(cursor, "amcmeter", meter(100, moment="2026-03-13 00:00:00"))
    assert poll_after_restart() == (1003, 1111)


def test_the_command_follows_a_table_and_waits_for_a_server_that_is_away(
    mariadb, cursor, unique, launch, tmp_path
):
    (account := tmp_path / "my.cnf").write_text(f"[client]\nuser=root\nsocket={mariadb.socket}\n")
    server = launch()
    insert(cursor, "amcmeter", meter(1))
    url = f"mysql:///{unique}?read_default_file={account}"
    follower = Process(server.home, "import", "--follow", url, URL=server.url).start()
    try:
        server.expect("SELECT count FROM meters", [(1,)])
        server.kill()
        insert(cursor, "amcmeter", meter(1))
        follower.wait_for_output("trying again")
        server.start().wait_until_ready().expect("SELECT count FROM meters", [(2,)])
    finally:
        follower.kill()
