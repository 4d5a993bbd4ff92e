-- What does the watch need to know about these runs?
SELECT
    run_id, source, source_id, project, job, context, host, user, status, started_at, ended_at, duration_ms,
    message, code, errors, warnings, events_received, events_expected, parameters, replay_of,
    heartbeat_s, first_seen_at, last_seen_at, received_at, silent_after,
    parent_id, root_id, alias, parent_alias, root_alias
FROM run_facts
WHERE run_id IN {keys:Array(String)}
