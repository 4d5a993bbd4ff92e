-- What has been reported for these runs?
SELECT run_id, status, findings, note FROM watched_runs FINAL WHERE run_id IN {keys:Array(String)}
