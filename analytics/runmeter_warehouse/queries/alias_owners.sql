-- Which runs and steps declare these aliases?
SELECT alias, run_id, '' AS step, toNullable(first_seen_at) AS seen_at
FROM run_outlines
WHERE key IN (SELECT key FROM run_index WHERE alias IN {aliases:Array(String)}) AND alias IN {aliases:Array(String)}
UNION ALL
SELECT DISTINCT alias, run_id, toString(step), NULL FROM step_folds WHERE alias IN {aliases:Array(String)}
