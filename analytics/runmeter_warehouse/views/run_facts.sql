-- Each run as its own events describe it. `runs` adds lineage, which needs other runs.
SELECT
    run_id,
    coalesce(max(f.source), 'custom') AS source,
    max(f.source_id) AS source_id,
    max(f.project) AS project,
    max(f.job) AS job,
    max(f.context) AS context,
    max(f.host) AS host,
    max(f.user) AS user,
    max(f.pid) AS pid,
    max(f.version) AS version,
    multiIf(
        (max(f.ending) AS last_end).status != '', last_end.status,
        silent_after < (SELECT max(through) FROM progress), 'lost',
        'running'
    ) AS status,
    coalesce(
        min(f.started_at),
        if(last_end.duration_us >= 0, fromUnixTimestamp64Micro(last_end.ts - last_end.duration_us, 'UTC'), NULL)
    ) AS started_at,
    if(last_end.status != '', fromUnixTimestamp64Micro(last_end.ts, 'UTC'), NULL) AS ended_at,
    intDiv(500 + multiIf(
        last_end.duration_us >= 0, last_end.duration_us,
        ended_at >= started_at, last_end.ts - toUnixTimestamp64Micro(started_at),
        NULL
    ), 1000) AS duration_ms,
    coalesce(nullIf(last_end.message, ''), if(status = 'failure', nullIf(min(f.first_error).message, ''), NULL)) AS message,
    max(f.code) AS code,
    groupBitmapMerge(f.error_set) AS errors,
    groupBitmapMerge(f.warning_set) AS warnings,
    groupBitmapMerge(f.event_set) + uniqExactArray(f.hashed_events) AS events_received,
    if(has(mapValues(maxMap(f.sent_by_emitter)) AS sent, 0), NULL, arraySum(sent)) AS events_expected,
    arraySum(mapValues(maxMap(f.dropped_by_emitter))) AS events_dropped,
    max(f.parameters) AS parameters,
    max(f.details) AS details,
    max(f.replay_of) AS replay_of,
    max(f.timezone) AS timezone,
    max(f.heartbeat_s) AS heartbeat_s,
    min(f.first_seen_at) AS first_seen_at,
    max(f.last_seen_at) AS last_seen_at,
    min(f.first_received_at) AS received_at,
    -- Heartbeats are timed on arrival, so a job host's clock cannot make a run lost.
    if(
        heartbeat_s IS NULL,
        last_seen_at + INTERVAL 24 HOUR,
        max(f.last_received_at) + toIntervalSecond(3 * assumeNotNull(heartbeat_s) + 30)
    ) AS silent_after,
    nullIf(max(f.parent_id), run_id) AS parent_id,
    max(f.parent_step) AS parent_step,
    max(f.root_id) AS root_id,
    max(f.alias) AS alias,
    max(f.parent_alias) AS parent_alias,
    max(f.root_alias) AS root_alias
FROM run_folds AS f
GROUP BY run_id
