-- When did the jobs with these names last start, and last succeed?
SELECT project, job, context, max(j.last_start) AS last_start, max(j.last_success).attempt AS success
FROM watched_jobs AS j
WHERE job IN {keys:Array(String)}
GROUP BY job, project, context
