-- How often did these runs go wrong, and how long did they take? Durations are of successful first attempts.
WITH status = 'success' AND replay_of IS NULL AND duration_ms IS NOT NULL AS is_typical
SELECT
    count() AS runs,
    countIf(status IN ('failure', 'lost')) AS failed,
    countIf(errors > 0) AS with_errors,
    if(isNaN((quantilesExactInclusiveIf(0.5, 0.95)(toFloat64(ifNull(duration_ms, 0)), is_typical) AS typical)[1]), NULL, typical[1]) AS p50_ms,
    if(p50_ms IS NULL, NULL, typical[2]) AS p95_ms
FROM run_facts
WHERE run_id IN {run_ids:Array(String)}
