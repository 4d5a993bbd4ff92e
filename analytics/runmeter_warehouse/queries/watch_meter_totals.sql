-- What did these runs count?
SELECT run_id, nullIf(toString(t.step), '') AS step, label, count, toBool(bands IS NOT NULL) AS banded
FROM meter_totals AS t
WHERE run_id IN {keys:Array(String)}
ORDER BY run_id, label, t.step
