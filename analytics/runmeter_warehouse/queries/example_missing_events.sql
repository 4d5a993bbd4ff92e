-- Which runs are missing events?
SELECT run_id, job, started_at, events_received, events_expected
FROM runs
WHERE events_received < events_expected
ORDER BY started_at DESC
