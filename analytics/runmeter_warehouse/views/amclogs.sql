-- Talend's tLogCatcher table, for runs of every source.
SELECT
    toDateTime(l.ts, 'UTC') AS moment,
    pid, root_pid, father_pid, project, job, context,
    if(
        source = 'talend' AND l.data IS NOT NULL,
        JSONExtract(l.data, 'priority', 'Nullable(Int64)'),
        transform(l.level, ['trace', 'debug', 'detailed', 'warning', 'error', 'critical'], [1, 2, 2, 4, 5, 6], 3)
    ) AS priority,
    coalesce(l.channel, source) AS type,
    l.step AS origin,
    l.message AS message,
    l.code AS code
FROM logs AS l
INNER JOIN amc_runs AS r ON r.run_id = l.run_id
WHERE coalesce(l.channel, '') != 'tStatCatcher'
