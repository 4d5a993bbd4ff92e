-- The columns of `run_facts` that lists and charts need, quick to read for a span of time.
-- Choose runs with `key IN (SELECT key FROM run_index WHERE ...)`, then repeat the condition here.
SELECT
    key,
    run_id,
    min(i.began_at) AS began_at,
    max(i.project) AS project,
    max(i.job) AS job,
    max(i.context) AS context,
    coalesce(max(i.source), 'custom') AS source,
    multiIf(
        (max(i.ending) AS last_end).status != '', last_end.status,
        if(
            (max(i.heartbeat_s) AS beat_s) IS NULL,
            last_seen_at + INTERVAL 24 HOUR,
            max(i.last_received_at) + toIntervalSecond(3 * assumeNotNull(beat_s) + 30)
        ) < (SELECT max(through) FROM progress), 'lost',
        'running'
    ) AS status,
    coalesce(
        min(i.started_at),
        if(last_end.duration_us >= 0, fromUnixTimestamp64Micro(last_end.ts - last_end.duration_us, 'UTC'), NULL)
    ) AS started_at,
    if(last_end.status != '', fromUnixTimestamp64Micro(last_end.ts, 'UTC'), NULL) AS ended_at,
    intDiv(500 + multiIf(
        last_end.duration_us >= 0, last_end.duration_us,
        ended_at >= started_at, last_end.ts - toUnixTimestamp64Micro(started_at),
        NULL
    ), 1000) AS duration_ms,
    coalesce(nullIf(last_end.message, ''), if(status = 'failure', nullIf(min(i.first_error).message, ''), NULL)) AS message,
    min(i.first_seen_at) AS first_seen_at,
    max(i.last_seen_at) AS last_seen_at,
    max(i.replay_of) AS replay_of,
    nullIf(max(i.parent_id), run_id) AS parent_id,
    max(i.parent_step) AS parent_step,
    max(i.root_id) AS root_id,
    max(i.alias) AS alias,
    max(i.parent_alias) AS parent_alias,
    max(i.root_alias) AS root_alias
FROM run_index AS i
GROUP BY key, run_id
