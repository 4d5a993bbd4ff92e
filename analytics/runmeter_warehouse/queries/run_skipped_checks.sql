-- What could the watch not judge about this run?
SELECT note FROM watched_runs FINAL WHERE run_id = {run_id:String} AND note IS NOT NULL
