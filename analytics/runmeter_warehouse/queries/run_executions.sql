-- When did each execution of these runs' steps start and end, in microseconds since 1970?
SELECT
    run_id,
    step,
    groupArray((coalesce(toUnixTimestamp64Micro(started_at), toUnixTimestamp64Micro(ended_at) - duration_us) AS start, start + duration_us)) AS spans
FROM step_executions
WHERE run_id IN {run_ids:Array(String)} AND status != 'reused' AND duration_us IS NOT NULL
GROUP BY run_id, step
