-- How many lines did this run log, by step and level?
WITH {step:Nullable(String)} AS wanted_step
SELECT step, level, count() AS lines
FROM logs
WHERE run_id = {run_id:String}
    AND (empty({levels:Array(String)}) OR level IN {levels:Array(String)})
    AND (wanted_step IS NULL OR step = wanted_step OR startsWith(step, wanted_step || '/'))
GROUP BY step, level
ORDER BY step, level
