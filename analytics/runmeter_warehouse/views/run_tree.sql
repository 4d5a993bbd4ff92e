-- Runs that have a parent or a root, stated or found by alias. A root that is not stated is found by
-- climbing through the parents, for at most 100 levels; runs whose parents form a ring share the least id.
WITH RECURSIVE
    edges AS MATERIALIZED
    (
        SELECT
            run_id,
            coalesce(maxIf(e.parent_id, stated), max(e.parent_id)) AS parent_id,
            coalesce(maxIf(e.parent_step, stated), max(e.parent_step)) AS parent_step,
            coalesce(maxIf(e.root_id, stated), max(e.root_id)) AS root_id
        FROM
        (
            SELECT run_id, nullIf(max(f.parent_id), run_id) AS parent_id, max(f.parent_step) AS parent_step, max(f.root_id) AS root_id, true AS stated
            FROM run_folds AS f
            WHERE f.parent_id IS NOT NULL OR f.parent_step IS NOT NULL OR f.root_id IS NOT NULL
            GROUP BY run_id
            UNION ALL
            SELECT run_id, parent_id, parent_step, root_id, false AS stated FROM run_links
        ) AS e
        GROUP BY run_id
    ),
    climb AS
    (
        SELECT run_id, parent_id, parent_step, [run_id] AS path, root_id AS root, if(root_id IS NULL, parent_id, NULL) AS next
        FROM edges
        UNION ALL
        SELECT
            c.run_id, c.parent_id, c.parent_step,
            arrayPushBack(c.path, assumeNotNull(c.next)),
            if(has(c.path, c.next), arrayMin(arraySlice(c.path, indexOf(c.path, c.next))), e.root_id),
            if(has(c.path, c.next) OR e.root_id IS NOT NULL, NULL, e.parent_id)
        FROM climb AS c
        LEFT JOIN edges AS e ON e.run_id = c.next
        WHERE c.next IS NOT NULL AND length(c.path) <= 100
    )
SELECT run_id, any(c.parent_id) AS parent_id, any(c.parent_step) AS parent_step, argMax(coalesce(root, path[-1]), length(path)) AS root_id
FROM climb AS c
GROUP BY run_id
