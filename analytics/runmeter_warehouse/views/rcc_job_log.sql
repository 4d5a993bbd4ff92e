-- REDCap Custodian's job log: its own rows as they were written, and a row for each ended run of other sources.
WITH summaries AS
(
    SELECT run_id, concat('{', arrayStringConcat(arraySort(groupArray(member)), ','), '}') AS summary
    FROM
    (
        SELECT run_id, concat(toJSONString(object), ':[', arrayStringConcat(arraySort(groupArray((ts, record))).2, ','), ']') AS member
        FROM changes
        GROUP BY run_id, object
    )
    GROUP BY run_id
),
-- The records of `changes` by their slot in a row's outline: see `runmeter_sources.redcap`.
slots AS
(
    SELECT run_id, mapFromArrays(groupArray(slot), groupArray(records)) AS records_of
    FROM
    (
        SELECT run_id, slot, arraySort(groupArray((position, record))).2 AS records
        FROM
        (
            SELECT
                run_id, toString(assumeNotNull(code)) AS slot, min(order) AS position,
                arrayStringConcat(arraySort(groupArray((order, assumeNotNull(data)))).2) AS record
            FROM events FINAL
            WHERE kind = 'summary' AND emitter = 0 AND code IS NOT NULL
            GROUP BY run_id, code, if(count IS NULL, seq, part)
            HAVING count() = coalesce(max(count), 1)
        )
        GROUP BY run_id, slot
    )
    GROUP BY run_id
),
-- JSON holds no raw line break, so one can mark off the slots.
splitByChar('\n', replaceRegexpAll(JSONExtractRaw(coalesce(l.data, ''), 'outline'), '"([#=]\\d+)"([,\\]}])', '\n\\1\n\\2')) AS outline,
arrayMap(
    piece -> multiIf(
        startsWith(piece, '#'), arrayStringConcat(t.records_of[substring(piece, 2)], ','),
        startsWith(piece, '='), arrayStringConcat(arrayMap(pair -> JSONExtractRaw(pair, 1), t.records_of[substring(piece, 2)]), ','),
        piece
    ),
    outline
) AS filled,
-- A value that has been erased leaves its name.
arrayStringConcat(arrayMap((piece, before) -> if(piece = '' AND endsWith(before, ':'), 'null', piece), filled, arrayShiftRight(filled, 1))) AS rebuilt,
JSONExtractString(coalesce(l.data, ''), 'beside_error') AS beside_error
SELECT
    -- A row that came without an id gets one that a double holds exactly.
    coalesce(JSONExtract(l.data, 'id', 'Nullable(Int64)'), toInt64(bitShiftRight(cityHash64(r.run_id, coalesce(l.position, 0)), 11))) AS id,
    toDateTime(assumeNotNull(if(is_own, l.ts, r.ended_at)), 'UTC') AS log_date,
    coalesce(r.project, '') AS project,
    coalesce(r.context, '') AS instance,
    r.job AS script_name,
    toDateTime(coalesce(r.started_at, r.first_seen_at), 'UTC') AS script_run_time,
    multiIf(
        rebuilt != '' AND beside_error != '',
            concat('{"error_message":', toJSONString(rebuilt), if(beside_error = '{}', '', ','), substring(beside_error, 2)),
        rebuilt != '', rebuilt,
        is_own AND JSONExtractBool(l.data, 'cut') AND s.summary != '', s.summary,
        is_own, coalesce(JSONExtract(l.data, 'job_summary_data', 'Nullable(String)'), l.message),
        r.status != 'success', concat('{"error_message":', toJSONString(coalesce(r.message, r.status)), ',"stack_trace":[]}'),
        coalesce(nullIf(s.summary, ''), r.message)
    ) AS job_summary_data,
    if(is_own, JSONExtractFloat(l.data, 'job_duration'), r.duration_ms / 1000) AS job_duration,
    multiIf(l.level = 'debug', 'DEBUG', if(is_own, l.level = 'info', r.status = 'success'), 'SUCCESS', 'ERROR') AS level
FROM run_facts AS r
LEFT JOIN (SELECT *, true AS is_own FROM logs WHERE channel = 'rcc_job_log') AS l ON l.run_id = r.run_id
LEFT ANY JOIN summaries AS s ON s.run_id = r.run_id
LEFT ANY JOIN slots AS t ON t.run_id = r.run_id
WHERE is_own OR r.ended_at IS NOT NULL
