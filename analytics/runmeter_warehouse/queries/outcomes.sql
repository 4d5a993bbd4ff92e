-- How many runs began in each interval, and how did they end?
WITH greatest(1, coalesce({interval_s:Nullable(UInt32)}, 3600)) AS step_s
SELECT
    fromUnixTimestamp64Second(intDiv(toUnixTimestamp64Second(began_at), step_s) * step_s, 'UTC') AS time,
    countIf(status = 'success') AS success,
    countIf(status = 'failure') AS failure,
    countIf(status = 'lost') AS lost,
    countIf(status = 'stopped') AS stopped,
    countIf(status = 'running') AS running
FROM run_outlines
WHERE key IN (SELECT key FROM run_index WHERE hour > {since:DateTime64(6)} - INTERVAL 1 HOUR AND hour <= {until:DateTime64(6)})
    AND began_at >= {since:DateTime64(6)} AND began_at < {until:DateTime64(6)}
    AND ({job:Nullable(String)} IS NULL OR job = {job:Nullable(String)})
    AND ({project:Nullable(String)} IS NULL OR project = {project:Nullable(String)})
GROUP BY time
ORDER BY time
