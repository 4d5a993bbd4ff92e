SELECT
    r.id AS id,
    toString(r.kind) AS kind,
    project, job, context, run_id, summary, occurrences, opened_at, last_at,
    coalesce(d.at, r.resolved_at) AS resolved_at,
    if(d.at IS NULL, CAST(r.resolution AS Nullable(String)), 'dismissed') AS resolution
FROM incident_records AS r FINAL
LEFT ANY JOIN (SELECT id, toNullable(dismissed_at) AS at FROM dismissals) AS d ON d.id = r.id
