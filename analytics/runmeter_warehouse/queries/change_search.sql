-- Which runs changed a record with this value? Newest first.
-- The value must match whole, as text or as a number. The field may be at any depth. Names match in any letter case.
WITH
    {object:Nullable(String)} AS wanted_object,
    {field:Nullable(String)} AS wanted_field,
    {value:Nullable(String)} AS wanted_value,
    text -> replaceRegexpOne(text, '^(-?\\d+)(?:(\\.\\d*[1-9])|\\.)0*$', '\\1\\2') AS without_zeros,
    json -> if(startsWith(json, '"'), JSONExtractString(json), without_zeros(json)) AS as_text,
    -- No JSON writer escapes these characters, so a record that lacks them as they stand cannot match.
    extract(without_zeros(ifNull(wanted_value, '')), '[A-Za-z0-9_-]+') AS clue,
    hits AS MATERIALIZED
    (
        SELECT ts, run_id, step, object, record
        FROM changes
        WHERE (wanted_object IS NULL OR lowerUTF8(object) = lowerUTF8(wanted_object))
            AND position(record, clue) > 0
            AND ({since:Nullable(DateTime64(6))} IS NULL OR ts >= {since:Nullable(DateTime64(6))})
            AND ({until:Nullable(DateTime64(6))} IS NULL OR ts < {until:Nullable(DateTime64(6))})
            AND ((wanted_field IS NULL AND wanted_value IS NULL) OR arrayExists(
                pair -> (wanted_field IS NULL OR lowerUTF8(JSONExtractString(pair[1])) = lowerUTF8(wanted_field))
                    AND (wanted_value IS NULL OR arrayExists(
                        item -> as_text(item) = if(startsWith(item, '"'), wanted_value, without_zeros(wanted_value)),
                        if(startsWith(pair[2], '['), JSONExtractArrayRaw(pair[2]), [pair[2]])
                    )),
                -- Each name, if there is one, with its value: a string, a flat array, another scalar or an opening bracket.
                extractAllGroupsVertical(record, '(?:("(?:[^"\\\\]|\\\\.)*")\\s*:\\s*)?("(?:[^"\\\\]|\\\\.)*"|\\[(?:"(?:[^"\\\\]|\\\\.)*"|[^"\\[\\]\\x7b\\x7d])*\\]|[-+.\\w]+|[\\[\\x7b])')
            ))
        ORDER BY ts DESC, run_id, record
        LIMIT coalesce({limit:Nullable(UInt32)}, 100) OFFSET coalesce({offset:Nullable(UInt32)}, 0)
    )
SELECT ts, hits.run_id AS run_id, project, job, status, toBool(status IN ('failure', 'lost')) AS run_failed, step, object, record
FROM hits
LEFT ANY JOIN (SELECT run_id, project, job, status FROM run_outlines WHERE key IN (SELECT cityHash64(run_id) FROM hits)) AS run
    ON run.run_id = hits.run_id
ORDER BY ts DESC, run_id, record
