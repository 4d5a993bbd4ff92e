-- Each run as its own events describe it. `runs` adds parent and root, which need other runs.
SELECT
    run_id,
    coalesce(f.source, 'custom') AS source,
    source_id, project, job, context, host, user, pid, version,
    $outcome,
    code,
    bitmapCardinality(error_set) AS errors,
    bitmapCardinality(warning_set) AS warnings,
    bitmapCardinality(event_set) + arrayUniq(hashed_events) AS events_received,
    if(has(mapValues(materialize(sent_by_emitter)) AS sent, 0), NULL, arraySum(sent)) AS events_expected,
    arraySum(mapValues(materialize(dropped_by_emitter))) AS events_dropped,
    parameters, details, replay_of, timezone, heartbeat_s, first_seen_at, last_seen_at,
    first_received_at AS received_at,
    nullIf(f.parent_id, run_id) AS parent_id,
    parent_step, root_id, alias, parent_alias, root_alias
FROM run_folds AS f FINAL
