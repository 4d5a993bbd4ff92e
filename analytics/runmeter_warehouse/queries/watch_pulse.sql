-- How far has ingestion got, and which writes came after this time?
SELECT
    toUnixTimestamp64Micro(now64(6)) AS now,
    (SELECT maxOrNull(through) FROM progress) AS through,
    arraySort(groupArray((toUnixTimestamp64Micro(stored_at), rows))) AS writes
FROM
(
    SELECT stored_at, count() AS rows
    FROM run_folds
    WHERE stored_at > fromUnixTimestamp64Micro({after:Int64}, 'UTC')
    GROUP BY stored_at
)
