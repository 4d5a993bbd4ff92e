-- Which runs did the writes between these times touch?
-- Old runs come first, because they are the baseline of the others.
SELECT run_id
FROM run_folds
WHERE stored_at BETWEEN fromUnixTimestamp64Micro({first:Int64}, 'UTC') AND fromUnixTimestamp64Micro({last:Int64}, 'UTC')
GROUP BY run_id
ORDER BY max(last_seen_at) > max(last_received_at) - INTERVAL 1 DAY, run_id
