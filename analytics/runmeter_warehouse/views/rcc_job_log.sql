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
)
SELECT
    -- A row that came without an id gets one that a double holds exactly.
    coalesce(JSONExtract(l.data, 'id', 'Nullable(Int64)'), toInt64(bitShiftRight(cityHash64(r.run_id, coalesce(l.position, 0)), 11))) AS id,
    toDateTime(assumeNotNull(if(is_own, l.ts, r.ended_at)), 'UTC') AS log_date,
    coalesce(r.project, '') AS project,
    coalesce(r.context, '') AS instance,
    r.job AS script_name,
    toDateTime(coalesce(r.started_at, r.first_seen_at), 'UTC') AS script_run_time,
    multiIf(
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
WHERE is_own OR r.ended_at IS NOT NULL
