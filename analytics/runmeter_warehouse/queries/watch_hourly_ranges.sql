-- What were the least and greatest measures of these jobs in each hour?
SELECT job_id, hour, minMap(CAST(measures AS Map(String, Float64))) AS low, maxMap(CAST(measures AS Map(String, Float64))) AS high
FROM job_samples FINAL
WHERE job_id IN {keys:Array(String)} AND hour BETWEEN {first:Int32} AND {last:Int32}
GROUP BY job_id, hour
