-- Talend's tFlowMeterCatcher table, for runs of every source: a row for each pass of a meter.
SELECT
    toDateTime(p.last.1, 'UTC') AS moment,
    pid, father_pid, root_pid, system_pid, project, job, job_repository_id, job_version, context,
    nullIf(p.step, '') AS origin,
    p.label AS label,
    p.last.2 AS count,
    if(source = 'talend', p.last.3, m.reference) AS reference,
    if(
        source = 'talend',
        JSONExtractString(coalesce(p.last.4, ''), 'thresholds'),
        arrayStringConcat(arrayMap(
            b -> concat(b.1, '|', coalesce(toString(b.2[1]), ''), '|', coalesce(toString(b.2[2]), ''), '|128|128|128'),
            JSONExtractKeysAndValues(coalesce(m.bands, ''), 'Array(Nullable(Float64))')
        ), '#')
    ) AS thresholds
FROM
(
    SELECT
        run_id,
        toString(e.step) AS step,
        toString(assumeNotNull(e.label)) AS label,
        argMax((ts, assumeNotNull(e.count), reference_count, data), (coalesce(order, seq), ts, assumeNotNull(e.count))) AS last
    FROM events AS e
    WHERE kind = 'meter'
    GROUP BY run_id, e.step, e.label, emitter, part
) AS p
INNER JOIN amc_runs AS r ON r.run_id = p.run_id
LEFT ANY JOIN meters AS m ON m.run_id = p.run_id AND coalesce(m.step, '') = p.step AND m.label = p.label
