WITH materialize(f.ending) AS last_end
SELECT
    run_id,
    step,
    started_at,
    nullIf(last_end.status, '') AS status,
    if(status IS NULL, NULL, fromUnixTimestamp64Micro(last_end.ts, 'UTC')) AS ended_at,
    multiIf(
        last_end.duration_us >= 0, last_end.duration_us,
        status != 'reused' AND ended_at >= started_at, last_end.ts - toUnixTimestamp64Micro(started_at),
        NULL
    ) AS duration_us,
    nullIf(last_end.message, '') AS message
FROM step_folds AS f FINAL
