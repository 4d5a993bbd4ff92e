-- What are the entries of this run's journal, after entry `after`? One that was revised appears once.
SELECT
    part AS entry,
    (argMax((e.ts, e.label, e.step, e.message, e.data), (coalesce(e.order, e.seq), e.ts, e.emitter, e.seq)) AS latest).1 AS ts,
    latest.2 AS type,
    latest.3 AS step,
    latest.4 AS message,
    latest.5 AS data
FROM events AS e
WHERE kind = 'journal' AND run_id = {run_id:String} AND part > {after:Int64}
GROUP BY part
ORDER BY part
LIMIT {limit:UInt32}
