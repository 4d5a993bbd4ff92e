-- How many rows were written each day?
SELECT toDate(started_at) AS day, project, sum(count) AS written
FROM meters
JOIN runs USING (run_id)
WHERE label = 'written'
GROUP BY day, project
ORDER BY day DESC, project
