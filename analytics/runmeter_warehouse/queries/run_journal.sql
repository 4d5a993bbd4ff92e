-- What are the last entries in this run's journal?
SELECT part AS entry, ts, label AS type, nullIf(toString(e.step), '') AS step, message
FROM events AS e
WHERE kind = 'journal' AND run_id = {run_id:String}
ORDER BY part DESC, coalesce(order, seq) DESC
LIMIT 1 BY part
LIMIT coalesce({limit:Nullable(UInt32)}, 50)
