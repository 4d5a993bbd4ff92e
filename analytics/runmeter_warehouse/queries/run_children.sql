-- Which runs name one of these runs as their parent, by its id or by an alias that it or its steps declare?
WITH aliases AS
(
    SELECT alias FROM run_folds WHERE run_id IN {run_ids:Array(String)} AND alias IS NOT NULL
    UNION ALL
    SELECT alias FROM step_folds WHERE run_id IN {run_ids:Array(String)} AND alias IS NOT NULL
)
SELECT * EXCEPT (key)
FROM run_outlines
WHERE key IN (
    SELECT key FROM run_index WHERE parent_id IN {run_ids:Array(String)}
    UNION ALL
    SELECT key FROM run_index WHERE parent_alias IN (SELECT assumeNotNull(alias) FROM aliases)
)
