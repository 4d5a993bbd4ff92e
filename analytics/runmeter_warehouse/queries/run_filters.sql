-- Which projects, jobs, contexts and sources do the newest runs have?
SELECT
    arraySort(groupUniqArray(500)(project)) AS project,
    arraySort(groupUniqArray(500)(job)) AS job,
    arraySort(groupUniqArray(500)(context)) AS context,
    arraySort(groupUniqArray(500)(source)) AS source
FROM (SELECT project, job, context, source FROM run_index ORDER BY hour DESC LIMIT 10000)
