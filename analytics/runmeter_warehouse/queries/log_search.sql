-- Which log lines hold every one of these pieces of text, in any letter case? Newest first.
WITH
    {job:Nullable(String)} AS wanted_job,
    {project:Nullable(String)} AS wanted_project,
    {words:Array(String)} AS words,
    hits AS MATERIALIZED
    (
        SELECT
            run_id, nullIf(toString(e.step), '') AS step, ts, level, message, code,
            [toUnixTimestamp64Micro(ts), toInt64(cityHash64(run_id)), emitter, seq] AS place
        FROM events AS e FINAL
        -- Repeats of an event are alike, so they can be sifted before they are merged.
        PREWHERE kind = 'log'
            AND (empty({levels:Array(String)}) OR level IN {levels:Array(String)})
            AND (empty(words) OR positionCaseInsensitiveUTF8(message, words[1]) > 0)
        WHERE (length(words) < 2 OR arrayAll(word -> positionCaseInsensitiveUTF8(message, word) > 0, words))
            AND ({since:Nullable(DateTime64(6))} IS NULL OR ts >= {since:Nullable(DateTime64(6))})
            AND ({until:Nullable(DateTime64(6))} IS NULL OR ts < {until:Nullable(DateTime64(6))})
            AND (empty({before:Array(Int64)}) OR place < {before:Array(Int64)})
            AND (empty({run_ids:Array(String)}) OR run_id IN {run_ids:Array(String)})
            AND (wanted_job IS NULL OR run_id IN (SELECT run_id FROM run_index WHERE job = wanted_job))
            AND (wanted_project IS NULL OR run_id IN (SELECT run_id FROM run_index WHERE project = wanted_project))
        ORDER BY ts DESC, toInt64(cityHash64(run_id)) DESC, emitter DESC, seq DESC
        LIMIT coalesce({limit:Nullable(UInt32)}, 100)
    )
SELECT ts, hits.run_id AS run_id, project, job, step, level, message, code, place
FROM hits
LEFT ANY JOIN (SELECT run_id, project, job FROM run_outlines WHERE key IN (SELECT cityHash64(run_id) FROM hits)) AS run
    ON run.run_id = hits.run_id
ORDER BY place DESC
