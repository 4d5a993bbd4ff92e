-- What needs attention?
WITH open AS
(
    SELECT id, kind, project, job, context, run_id, summary, occurrences, opened_at, last_at
    FROM incidents
    WHERE resolved_at IS NULL
)
SELECT * FROM
(
    SELECT * FROM open
    UNION ALL
    -- A watch that has stopped cannot report itself.
    SELECT
        'lag', 'lag', NULL, NULL, NULL, NULL,
        concat('nothing has been checked since ', formatDateTime(assumeNotNull(known_until), '%F %R', 'UTC'), ' UTC: is a worker running?'),
        toUInt64(1), assumeNotNull(known_until), assumeNotNull(known_until)
    FROM watch_position
    WHERE lag_s > lag_limit_s AND (SELECT count() FROM open WHERE kind = 'lag') = 0
)
ORDER BY kind != 'lag', last_at DESC, id
