-- Which aliases do the steps of these runs declare?
SELECT DISTINCT true AS declared, leftUTF8(alias, 2048) AS name, run_id
FROM step_folds
WHERE run_id IN {keys:Array(String)} AND alias IS NOT NULL
