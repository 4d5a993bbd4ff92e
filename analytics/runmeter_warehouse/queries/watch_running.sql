-- Which runs was the watch waiting on?
SELECT run_id FROM watched_runs FINAL WHERE status = 'running'
