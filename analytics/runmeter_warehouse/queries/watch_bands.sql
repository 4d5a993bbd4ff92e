-- In which bands are the meters of these runs?
SELECT run_id, step, label, count, reference, band
FROM meters
WHERE run_id IN {keys:Array(String)} AND band IS NOT NULL
ORDER BY run_id, label, step
