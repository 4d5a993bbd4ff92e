-- What has the watch set aside for each destination, unless that was dismissed after the latest of it?
SELECT destination, letters, run_id, cause
FROM
(
    SELECT
        splitByString(', run ', origin)[1] AS destination,
        uniqExact(id) AS letters,
        nullIf(substring(argMax(origin, received_at), length(destination) + length(', run ') + 1), '') AS run_id,
        argMax(reason, received_at) AS cause,
        max(received_at) AS latest
    FROM refusals
    WHERE source IN ('watch', 'outbox')
    GROUP BY destination
) AS piles
LEFT JOIN
(
    SELECT key, max(dismissed_at) AS dismissed_at
    FROM incident_records
    JOIN dismissals USING (id)
    WHERE startsWith(key, {prefix:String})
    GROUP BY key
) AS dismissed ON dismissed.key = concat({prefix:String}, piles.destination)
WHERE latest > dismissed_at
