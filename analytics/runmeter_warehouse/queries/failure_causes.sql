-- Why have runs failed? Messages that differ only in ids, numbers and times are one cause.
WITH
    ifNull(message, 'No message was recorded') AS said,
    replaceRegexpAll(leftUTF8(said, 500), '(?i)\\b(mon|tue|wed|thu|fri|sat|sun|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\\b,? +(\\w{3} +)?\\d', '0') AS undated,
    replaceRegexpAll(undated, '(?i)\\b([0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|0x[0-9a-f]+|[0-9a-f]{8,}|[a-f]*\\d[0-9a-f]*|[a-z]*\\d+[a-z]+\\d[a-z0-9]{3,})\\b', '0') AS unnamed,
    replaceRegexpAll(unnamed, '\\d+([-:./,T +]+\\d+)*Z?', '#') AS pattern
SELECT
    trimBoth(replaceRegexpAll(pattern, '\\s+', ' ')) AS cause,
    count() AS runs,
    arraySort(groupUniqArray(job)) AS jobs,
    min(began_at) AS first_seen_at,
    max(began_at) AS last_seen_at,
    argMax(run_id, (began_at, run_id)) AS last_run_id,
    argMax(said, (began_at, run_id)) AS last_message
FROM run_outlines
WHERE key IN (SELECT key FROM run_index WHERE ending.status = 'failure') AND status = 'failure'
    AND ({since:Nullable(DateTime64(6))} IS NULL OR began_at >= {since:Nullable(DateTime64(6))})
    AND ({until:Nullable(DateTime64(6))} IS NULL OR began_at < {until:Nullable(DateTime64(6))})
    AND ({job:Nullable(String)} IS NULL OR job = {job:Nullable(String)})
    AND ({project:Nullable(String)} IS NULL OR project = {project:Nullable(String)})
    AND arrayAll(word -> positionCaseInsensitiveUTF8(said, word) > 0, {words:Array(String)})
GROUP BY cause
ORDER BY last_seen_at DESC, cause
LIMIT coalesce({limit:Nullable(UInt32)}, 50)
