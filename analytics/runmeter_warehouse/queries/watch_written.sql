-- Which runs did the writes between these times touch?
SELECT DISTINCT run_id
FROM run_folds
WHERE stored_at BETWEEN fromUnixTimestamp64Micro({first:Int64}, 'UTC') AND fromUnixTimestamp64Micro({last:Int64}, 'UTC')
ORDER BY run_id
