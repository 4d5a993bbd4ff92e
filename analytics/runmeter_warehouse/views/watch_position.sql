-- How far the watch has judged. It is read against the clock, so it shows a watch that has stopped.
SELECT
    maxOrNull(if(s.through > s.since, s.through, NULL)) AS through,
    coalesce(maxOrNull(s.through), (SELECT min(applied_at) FROM migrations)) AS known_until,
    greatest(0, age('second', known_until, now64(6))) AS lag_s,
    coalesce(maxOrNull(s.lag_limit_s), 300) AS lag_limit_s,
    max(s.last_stored_at) AS last_stored_at
FROM watch_state AS s FINAL
