-- Which of these incidents have been neither dismissed nor erased?
SELECT DISTINCT id
FROM incident_records
WHERE id IN {keys:Array(String)} AND id NOT IN (SELECT id FROM dismissals WHERE id IN {keys:Array(String)})
