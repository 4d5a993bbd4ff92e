-- How far has ingestion got, which writes came after this time, and do dead letters wait for a retry?
SELECT
    toUnixTimestamp64Micro(now64(6)) AS now,
    (SELECT maxOrNull(through) FROM progress) AS through,
    toBool((SELECT count() FROM outbox WHERE destination = 'retries') > 0) AS has_retries,
    arraySort(groupArray((toUnixTimestamp64Micro(stored_at), rows))) AS writes
FROM
(
    SELECT stored_at, count() AS rows
    FROM run_folds
    WHERE stored_at > fromUnixTimestamp64Micro({after:Int64}, 'UTC')
    GROUP BY stored_at
)
