    -- How a run `f` stands. `materialize` makes FINAL merge whole tuples: a field read alone is merged alone.
    multiIf(
        (materialize(f.ending) AS last_end).status != '', last_end.status,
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
    -- Heartbeats are timed on their first arrival, so neither a job host's clock nor a repeat changes what is lost.
    if(
        heartbeat_s IS NULL,
        last_seen_at + INTERVAL 24 HOUR,
        coalesce(
            fromUnixTimestamp64Micro(nullIf(arrayMax(
                heard -> toInt64(positiveModulo(-heard, 1000000000000000000)), mapValues(materialize(heard_by_emitter))
            ), 0), 'UTC'),
            last_received_at
        ) + toIntervalSecond(3 * assumeNotNull(heartbeat_s) + 30)
    ) AS silent_after
