-- When, in seconds, were the runs with these aliases seen, begun and ended? A run may have several rows.
SELECT
    run_id,
    toUnixTimestamp64Second(first_seen_at) AS first,
    toUnixTimestamp64Second(last_seen_at) AS last,
    toUnixTimestamp64Second(started_at) AS begin,
    if(materialize(ending).status = '', NULL, intDiv(materialize(ending).ts, 1000000)) AS end,
    nullIf(materialize(ending).status, '') AS status
FROM run_index
WHERE alias IN {keys:Array(String)}
