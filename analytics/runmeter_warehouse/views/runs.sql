SELECT
    f.run_id AS run_id,
    t.parent_id AS parent_id,
    coalesce(nullIf(t.root_id, ''), f.run_id) AS root_id,
    source, source_id, project, job, context, host, user, status, started_at, ended_at, duration_ms, message,
    errors, warnings, events_received, events_expected, events_dropped,
    t.parent_step AS parent_step,
    replay_of, code, pid, version, parameters, details, timezone, first_seen_at, last_seen_at
FROM run_facts AS f
LEFT ANY JOIN run_tree AS t ON t.run_id = f.run_id
