-- The columns that Talend's three tables repeat on every row. A root is its own father.
WITH names AS (SELECT run_id, coalesce(max(f.source_id), run_id) AS pid FROM run_folds AS f GROUP BY run_id)
SELECT
    r.run_id AS run_id,
    coalesce(r.source_id, r.run_id) AS pid,
    coalesce(nullIf(JSONExtractString(if(r.source = 'talend', r.details, ''), 'father_pid'), ''), nullIf(father.pid, ''), r.parent_id, pid) AS father_pid,
    coalesce(nullIf(JSONExtractString(if(r.source = 'talend', r.details, ''), 'root_pid'), ''), nullIf(root.pid, ''), r.root_id) AS root_pid,
    r.pid AS system_pid,
    project,
    job,
    nullIf(JSONExtractString(r.details, 'job_repository_id'), '') AS job_repository_id,
    r.version AS job_version,
    context,
    source
FROM runs AS r
LEFT ANY JOIN names AS father ON father.run_id = r.parent_id
LEFT ANY JOIN names AS root ON root.run_id = r.root_id
