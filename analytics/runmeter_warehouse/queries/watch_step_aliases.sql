-- Which aliases do the steps of these runs declare?
SELECT DISTINCT true AS declared, alias AS name, run_id
FROM step_folds
WHERE run_id IN {keys:Array(String)} AND alias IS NOT NULL
