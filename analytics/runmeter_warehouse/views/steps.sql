SELECT
    s.run_id AS run_id,
    step,
    multiIf(
        open AND r.status IN ('', 'running'), 'running',
        failures > 0, 'failure',
        open AND r.status = 'lost', 'lost',
        open OR stops > 0, 'stopped',
        reused = executions, 'reused',
        'success'
    ) AS status,
    executions, started_at,
    if(open, NULL, last_ended_at) AS ended_at,
    duration_ms, failures, reused, message
FROM
(
    SELECT
        run_id,
        step,
        greatest(count(e.started_at), count(e.status)) AS executions,
        executions > count(e.status) AS open,
        countIf(e.status = 'failure') AS failures,
        countIf(e.status = 'stopped') AS stops,
        countIf(e.status = 'reused') AS reused,
        coalesce(min(e.started_at), min(e.ended_at - toIntervalMicrosecond(e.duration_us))) AS started_at,
        max(e.ended_at) AS last_ended_at,
        intDiv(sum(e.duration_us) + 500, 1000) AS duration_ms,
        argMax(e.message, (e.status = 'failure', e.ended_at, e.message)) AS message
    FROM step_executions AS e
    GROUP BY run_id, step
) AS s
LEFT ANY JOIN (SELECT run_id, status FROM run_facts) AS r ON r.run_id = s.run_id
