-- How many rows did each meter of these runs count?
SELECT run_id, if(step = '', label, concat(step, ': ', label)) AS name, count AS value
FROM meter_totals
WHERE run_id IN {run_ids:Array(String)}
ORDER BY name
