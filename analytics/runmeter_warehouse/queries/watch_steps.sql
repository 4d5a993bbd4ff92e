-- What are the first steps of these runs?
SELECT run_id, step, status, executions, started_at, duration_ms, message
FROM steps
WHERE run_id IN {keys:Array(String)}
ORDER BY run_id, started_at, step
LIMIT {limit:UInt32} BY run_id
