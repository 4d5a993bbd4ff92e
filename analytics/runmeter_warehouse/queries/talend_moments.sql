-- Which starts and ends do these runs have, and in which seconds any other event?
WITH e.kind IN ('run_start', 'run_end') AS is_mark
SELECT DISTINCT
    run_id,
    timezone,
    toUnixTimestamp64Second(ts) AS second,
    if(is_mark, toString(e.kind), '') AS kind,
    if(is_mark, e.seq, 0) AS seq,
    if(is_mark, coalesce(e.status, ''), '') AS status,
    if(is_mark, coalesce(intDiv(duration_us, 1000000), -1), -1) AS duration_s
FROM events AS e
JOIN (SELECT run_id, max(f.timezone) AS timezone FROM run_folds AS f WHERE run_id IN {keys:Array(String)} GROUP BY run_id) AS r USING run_id
WHERE run_id IN {keys:Array(String)}
