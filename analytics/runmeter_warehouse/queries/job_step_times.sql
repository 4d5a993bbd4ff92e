-- How long did these runs spend in each outermost step? A reused step took no time.
SELECT run_id, step AS name, sum(duration_us) / 1000 AS value
FROM step_executions
WHERE run_id IN {run_ids:Array(String)} AND status != 'reused' AND duration_us IS NOT NULL
    AND (position(step, '/') = 0
        OR (run_id, substringIndex(step, '/', 1)) NOT IN (SELECT run_id, step FROM step_folds WHERE run_id IN {run_ids:Array(String)}))
GROUP BY run_id, step
ORDER BY min(started_at), step
