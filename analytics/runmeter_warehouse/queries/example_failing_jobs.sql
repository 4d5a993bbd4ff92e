-- Which jobs fail most often?
SELECT project, job, count() AS runs, countIf(status = 'failure') AS failed, round(100 * failed / runs, 1) AS percent
FROM runs
GROUP BY project, job
HAVING failed > 0
ORDER BY percent DESC
