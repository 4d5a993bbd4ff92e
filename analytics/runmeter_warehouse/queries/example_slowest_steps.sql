-- Which steps take the most time?
SELECT job, step, count() AS runs, round(avg(s.duration_ms) / 1000, 1) AS mean_s
FROM steps AS s
JOIN runs AS r USING (run_id)
WHERE r.replay_of IS NULL
GROUP BY job, step
ORDER BY mean_s DESC
LIMIT 20
