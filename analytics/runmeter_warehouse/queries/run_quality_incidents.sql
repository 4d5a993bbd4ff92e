-- Which open incidents name this run, other than for the way in which it ended?
SELECT id, kind, summary
FROM incidents
WHERE run_id = {run_id:String} AND resolved_at IS NULL AND kind NOT IN ('failed', 'lost', 'stopped')
ORDER BY kind, id
