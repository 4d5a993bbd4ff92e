-- Which trees of Python runs have ended, with every event stored?
SELECT root_id
FROM runs
WHERE source = 'python'
GROUP BY root_id
HAVING min(ifNull(events_received = events_expected, false)) AND max(run_id = root_id)
ORDER BY min(first_seen_at)
