-- How long did these runs' child runs take, by job?
WITH aliases AS
(
    SELECT assumeNotNull(alias) AS declared, run_id AS owner FROM run_folds WHERE run_id IN {run_ids:Array(String)} AND alias IS NOT NULL
    UNION ALL
    SELECT assumeNotNull(alias), run_id FROM step_folds WHERE run_id IN {run_ids:Array(String)} AND alias IS NOT NULL
)
SELECT coalesce(child.parent_id, owner) AS run_id, ifNull(child.job, '') AS name, sum(child.duration_ms) AS value
FROM
(
    SELECT parent_id, parent_alias, job, duration_ms, began_at
    FROM run_outlines
    WHERE duration_ms IS NOT NULL AND key IN (
        SELECT key FROM run_index WHERE parent_id IN {run_ids:Array(String)}
        UNION ALL
        SELECT key FROM run_index WHERE parent_alias IN (SELECT declared FROM aliases)
    )
) AS child
LEFT ANY JOIN aliases ON declared = child.parent_alias
WHERE run_id IN {run_ids:Array(String)}
GROUP BY run_id, name
ORDER BY min(child.began_at), name
