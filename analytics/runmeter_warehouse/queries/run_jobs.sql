-- Which jobs are these runs of?
SELECT run_id, max(f.job) AS job, max(f.project) AS project, max(f.context) AS context
FROM run_folds AS f
WHERE run_id IN {keys:Array(String)}
GROUP BY run_id
