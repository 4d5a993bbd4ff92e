-- Each run as its own events describe it. `runs` adds lineage, which needs other runs.
-- `materialize` makes FINAL merge whole tuples: a field that is read alone would be merged alone.
WITH materialize(f.ending) AS last_end
SELECT
    run_id,
    coalesce(f.source, 'custom') AS source,
    source_id, project, job, context, host, user, pid, version,
    multiIf(
        last_end.status != '', last_end.status,
        silent_after < (SELECT max(through) FROM progress), 'lost',
        'running'
    ) AS status,
    coalesce(
        f.started_at,
        if(last_end.duration_us >= 0, fromUnixTimestamp64Micro(last_end.ts - last_end.duration_us, 'UTC'), NULL)
    ) AS started_at,
    if(last_end.status != '', fromUnixTimestamp64Micro(last_end.ts, 'UTC'), NULL) AS ended_at,
    intDiv(500 + multiIf(
        last_end.duration_us >= 0, last_end.duration_us,
        ended_at >= started_at, last_end.ts - toUnixTimestamp64Micro(started_at),
        NULL
    ), 1000) AS duration_ms,
    coalesce(nullIf(last_end.message, ''), if(status = 'failure', nullIf(materialize(first_error).message, ''), NULL)) AS message,
    code,
    bitmapCardinality(error_set) AS errors,
    bitmapCardinality(warning_set) AS warnings,
    bitmapCardinality(event_set) + arrayUniq(hashed_events) AS events_received,
    if(has(mapValues(materialize(sent_by_emitter)) AS sent, 0), NULL, arraySum(sent)) AS events_expected,
    arraySum(mapValues(materialize(dropped_by_emitter))) AS events_dropped,
    parameters, details, replay_of, timezone, heartbeat_s, first_seen_at, last_seen_at,
    first_received_at AS received_at,
    -- Heartbeats are timed on arrival, so a job host's clock cannot make a run lost.
    if(
        heartbeat_s IS NULL,
        last_seen_at + INTERVAL 24 HOUR,
        last_received_at + toIntervalSecond(3 * assumeNotNull(heartbeat_s) + 30)
    ) AS silent_after,
    nullIf(f.parent_id, run_id) AS parent_id,
    parent_step, root_id, alias, parent_alias, root_alias
FROM run_folds AS f FINAL
