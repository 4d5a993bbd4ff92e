"""Copies of records in messages, which clients and importers of release 0.1.0 make.

Its client ends a run or step with the JSON of the summary, and its importer logs each of REDCap Custodian's
summaries whole. A copy may be cut short and no longer show a record's key. So a run that loses one record
loses all of its copies, which are known by how they begin.
"""

from clickhouse_connect.driver.binding import format_query_value as quote

from runmeter_warehouse.connection import Warehouse
from runmeter_warehouse.maintenance.tombstones import keys_sql, write_tombstones
from runmeter_warehouse.tables import mutate_by_key, select_ids

BLANK = "(erased)"
# A JSON object, a table, or a list of several values. R writes a plain message as a list of one.
OPENING = r'^\s*(?:\{\s*"|\[\s*[\[{]|\[\s*(?:"(?:[^"\\]|\\.)*"\s*,|[-\d.]+\s*[,\]]))'
ENDINGS = ("run_end", "step_end", "journal")  # a journal repeats a failure's message
REDCAP_CHANNEL = "rcc_job_log"
# The `data` of REDCap's line, and what replaces it. With `cut`, the view makes the summary from `changes`.
REDCAP_DATA = r'(?s)^(\{"id":[^,]*,"job_duration":[^,}]*).*', r'\1,"cut":true}'

# A process that cannot end the run logs the message instead, and each of its events has `sent`.
_IS_COPY = f"""match(message, {quote(OPENING)}) AND (kind IN {ENDINGS} OR kind = 'log'
    AND ifNull(label = '{REDCAP_CHANNEL}', sent IS NOT NULL AND data IS NULL))"""
_IN_FOLDS = {
    "run_folds": ("ending", "first_error"),
    "run_index": ("ending", "first_error"),
    "step_folds": ("ending",),
}
_BEFORE_MESSAGE = {"ending": ("order", "ts", "status", "duration_us"), "first_error": ("ts", "order")}


def copies_sql(scope: str = "1") -> str:
    """A subquery for the `run_id` and `text` of each copy. A run's first error outlives its log."""
    return f"""(
        SELECT run_id, assumeNotNull(message) AS text FROM events WHERE {_IS_COPY} AND {scope}
        UNION ALL
        SELECT run_id, first_error.message FROM run_folds
        WHERE match(first_error.message, {quote(OPENING)}) AND {scope})"""


def tombstone_copies(warehouse: Warehouse, summaries: str) -> None:
    """Name the runs that hold copies of these summary events, or may still be sent one."""
    events = f"FROM events WHERE kind = 'summary' AND {summaries}"
    if not warehouse.select(f"SELECT 1 {events} LIMIT 1"):
        return
    scope = f"run_id IN (SELECT run_id {events})"
    run_ids = select_ids(
        warehouse,
        f"""SELECT run_id FROM {copies_sql(scope)} AS m
        JOIN (SELECT run_id, groupUniqArray(toString(label)) AS objects {events} GROUP BY run_id) AS s
            USING run_id
        WHERE position(text, ' bytes cut] ') > 0
            OR arrayExists(key -> JSONHas(text, key) OR position(text, concat('"', key, '":')) > 0, objects)
            OR run_id IN (SELECT run_id FROM run_folds WHERE source = 'redcap' AND {scope})
        UNION ALL
        SELECT run_id FROM run_folds WHERE {scope} GROUP BY run_id HAVING max(ending).status = ''""",
    )
    write_tombstones(warehouse, "copies", [{"run_id": run_id} for run_id in run_ids])


def blank_copies(warehouse: Warehouse) -> bool:
    """Blank the copies in the runs that tombstones name. Returns whether there were any."""
    named = f"run_id IN {keys_sql('copies')}"
    data = f"replaceRegexpOne(data, {', '.join(map(quote, REDCAP_DATA))})"
    change = f"UPDATE message = '{BLANK}', data = if(ifNull(label = '{REDCAP_CHANNEL}', 0), {data}, data)"
    found = mutate_by_key(warehouse, "events", change, "run_id", named, _IS_COPY)
    for table, columns in _IN_FOLDS.items():
        for column in columns:
            kept = ", ".join(f"{column}.{field}" for field in _BEFORE_MESSAGE[column])
            is_copy = f"match({column}.message, {quote(OPENING)})"
            change = f"UPDATE {column} = ({kept}, '{BLANK}')"
            found |= mutate_by_key(warehouse, table, change, "run_id", named, is_copy)
    return found
