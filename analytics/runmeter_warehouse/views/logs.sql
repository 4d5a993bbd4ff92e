-- Lines that share a time are in order by `position`.
SELECT
    run_id,
    nullIf(toString(e.step), '') AS step,
    ts,
    toString(assumeNotNull(e.level)) AS level,
    message,
    code,
    CAST(label AS Nullable(String)) AS channel,
    data,
    coalesce(order, seq) AS position
FROM events AS e FINAL
WHERE kind = 'log'
