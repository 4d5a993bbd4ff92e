-- Which zone was assumed for each of these runs?
SELECT run_id, max(f.timezone) AS timezone
FROM run_folds AS f
WHERE run_id IN {run_ids:Array(String)} AND f.timezone IS NOT NULL
GROUP BY run_id
