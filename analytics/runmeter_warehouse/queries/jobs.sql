-- How has each job been doing? Durations are of successful first attempts, since a replay skips work.
WITH status = 'success' AND replay_of IS NULL AND duration_ms IS NOT NULL AS is_typical
SELECT
    project,
    job,
    count() AS runs,
    countIf(status IN ('failure', 'lost')) AS failed,
    failed / runs AS failure_rate,
    if(isNaN((quantilesExactInclusiveIf(0.5, 0.95)(toFloat64(ifNull(duration_ms, 0)), is_typical) AS typical)[1]), NULL, typical[1]) AS p50_ms,
    if(p50_ms IS NULL, NULL, typical[2]) AS p95_ms,
    max(began_at) AS last_began_at,
    argMax(run_id, (began_at, run_id)) AS last_run_id,
    argMax(status, (began_at, run_id)) AS last_status,
    arrayReverse(groupArraySorted(20)((-toUnixTimestamp64Micro(began_at), status)).2) AS last_statuses
FROM run_outlines
WHERE key IN (SELECT key FROM run_index WHERE hour > {since:DateTime64(6)} - INTERVAL 1 HOUR AND hour <= {until:DateTime64(6)})
    AND began_at >= {since:DateTime64(6)} AND began_at < {until:DateTime64(6)}
    AND ({name:Nullable(String)} IS NULL OR positionCaseInsensitiveUTF8(concat(ifNull(project, ''), ' ', ifNull(job, '')), {name:Nullable(String)}) > 0)
GROUP BY project, job
ORDER BY last_status IN ('failure', 'lost') DESC, project, job
LIMIT coalesce({limit:Nullable(UInt32)}, 100) OFFSET coalesce({offset:Nullable(UInt32)}, 0)
