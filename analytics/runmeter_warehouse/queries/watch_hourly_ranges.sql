-- What were the least and greatest measures of these jobs in each hour, and which did all of its runs have?
SELECT
    job_id, hour,
    minMap(CAST(measures AS Map(String, Float64)) AS named) AS low,
    maxMap(named) AS high,
    groupArrayIntersect(mapKeys(named)) AS in_every_run
FROM job_samples FINAL
WHERE job_id IN {keys:Array(String)} AND hour BETWEEN {first:Int32} AND {last:Int32}
GROUP BY job_id, hour
