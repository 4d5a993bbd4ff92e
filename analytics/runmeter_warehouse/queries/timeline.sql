-- When did each job run? Jobs that went wrong are chosen first, then those that took longest.
-- Of a job's runs that are too close together to draw apart, the worst is kept.
WITH
    status IN ('failure', 'lost') AS bad,
    greatest(1, intDiv(age('second', {since:DateTime64(6)}, {until:DateTime64(6)}), 200)) AS slot_s
SELECT project, job, bar.1 AS run_id, bar.2 AS status, bar.3 AS starts, bar.4 AS ends, runs, failed, jobs
FROM
(
    SELECT
        project, job, groupArray(worst) AS bars, sum(in_slot) AS runs, sum(bad_in_slot) AS failed,
        count() OVER () AS jobs
    FROM
    (
        SELECT
            project, job, count() AS in_slot, countIf(bad) AS bad_in_slot, sum(duration_ms) AS busy_ms,
            argMax((run_id, status, began_at, coalesce(ended_at, last_seen_at)), (bad, status != 'success', ifNull(duration_ms, 0), run_id)) AS worst
        FROM run_outlines
        WHERE key IN (SELECT key FROM run_index WHERE hour > {since:DateTime64(6)} - INTERVAL 1 HOUR AND hour <= {until:DateTime64(6)})
            AND began_at >= {since:DateTime64(6)} AND began_at < {until:DateTime64(6)}
        GROUP BY project, job, intDiv(toUnixTimestamp64Second(began_at), slot_s)
    )
    GROUP BY project, job
    ORDER BY failed > 0 DESC, sum(busy_ms) DESC, job
    LIMIT coalesce({lanes:Nullable(UInt16)}, 20)
)
ARRAY JOIN bars AS bar
ORDER BY bar.3
