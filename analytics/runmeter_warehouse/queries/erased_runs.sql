-- Which runs were erased, and when?
SELECT run_id, toUnixTimestamp64Micro(max(e.erased_at)) AS erased_at
FROM erasures AS e
WHERE e.erased_at >= fromUnixTimestamp64Micro({since:Int64})
GROUP BY run_id
