-- Runs that name a parent or a root by alias, with the runs and the step that those aliases stand for.
-- Where two runs declare one alias, the one that was first seen nearest in time is meant.
WITH
    seekers AS
    (
        SELECT run_id, max(parent_alias) AS parent, max(root_alias) AS root, min(first_seen_at) AS seen_at
        FROM run_folds
        WHERE run_id IN (SELECT run_id FROM run_folds WHERE parent_alias IS NOT NULL OR root_alias IS NOT NULL)
        GROUP BY run_id
    ),
    declared AS
    (
        SELECT max(f.alias) AS alias, run_id, '' AS step, min(first_seen_at) AS seen_at
        FROM run_folds AS f
        WHERE run_id IN (SELECT run_id FROM run_folds WHERE alias IS NOT NULL)
        GROUP BY run_id
        UNION ALL
        SELECT max(f.alias) AS alias, run_id, step, NULL AS seen_at
        FROM step_folds AS f
        WHERE f.alias IS NOT NULL
        GROUP BY run_id, step, emitter, part
    )
SELECT
    s.run_id AS run_id,
    argMinIf(toNullable(d.run_id), (abs(coalesce(toUnixTimestamp64Micro(d.seen_at) - toUnixTimestamp64Micro(s.seen_at), 0)), d.run_id, d.step) AS nearness, is_parent) AS parent_id,
    nullIf(argMinIf(d.step, nearness, is_parent), '') AS parent_step,
    argMinIf(toNullable(d.run_id), nearness, NOT is_parent) AS root_id
FROM (SELECT run_id, seen_at, wanted, is_parent FROM seekers ARRAY JOIN [parent, root] AS wanted, [true, false] AS is_parent) AS s
INNER JOIN declared AS d ON d.alias = s.wanted
WHERE d.run_id != s.run_id
GROUP BY s.run_id
