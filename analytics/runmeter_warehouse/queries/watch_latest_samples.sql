-- What did the latest runs of these jobs measure?
SELECT job_id, hour, run_id, at, measures
FROM job_samples FINAL
WHERE job_id IN {keys:Array(String)} AND hour BETWEEN {first:Int32} AND {last:Int32}
ORDER BY at DESC
LIMIT 50 BY job_id
