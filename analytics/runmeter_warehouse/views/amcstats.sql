-- Talend's tStatCatcher table, for runs of every source.
SELECT
    toDateTime(assumeNotNull(s.ts), 'UTC') AS moment,
    pid, father_pid, root_pid, system_pid, project, job, job_repository_id, job_version, context,
    origin, message_type, s.message AS message, duration
FROM
(
    SELECT run_id, ts, origin, message_type, if(message_type = 'end', outcome, NULL) AS message, if(message_type = 'end', elapsed, NULL) AS duration
    FROM
    (
        SELECT run_id, NULL AS origin, started_at, ended_at, status AS outcome, duration_ms AS elapsed FROM run_facts
        UNION ALL
        SELECT run_id, toString(step), started_at, ended_at, if(status = 'reused', 'success', status), intDiv(duration_us + 500, 1000)
        FROM step_executions
    )
    ARRAY JOIN ['begin', 'end'] AS message_type, [started_at, ended_at] AS ts
    WHERE ts IS NOT NULL
    UNION ALL
    -- A word of the job's own, in place of begin or end.
    SELECT run_id, ts, step, NULL, message, JSONExtract(data, 'duration', 'Nullable(Int64)') FROM logs WHERE channel = 'tStatCatcher'
) AS s
INNER JOIN amc_runs AS r ON r.run_id = s.run_id
