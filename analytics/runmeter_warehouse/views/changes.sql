SELECT run_id, toString(assumeNotNull(label)) AS object, assumeNotNull(data) AS record, nullIf(toString(e.step), '') AS step, ts
FROM events AS e FINAL
WHERE kind = 'summary' AND count IS NULL
UNION ALL
-- A record that was too large for one event.
SELECT
    run_id,
    toString(assumeNotNull(label)) AS object,
    arrayStringConcat(arraySort(groupArray((coalesce(order, seq), assumeNotNull(data)))).2) AS record,
    nullIf(toString(max(e.step)), '') AS step,
    min(e.ts) AS ts
FROM events AS e FINAL
WHERE kind = 'summary' AND count IS NOT NULL
GROUP BY run_id, label, emitter, part
HAVING count() = max(count)
