-- The columns of `run_facts` that lists and charts need, quick to read for a span of time.
-- Choose runs with `key IN (SELECT key FROM run_index WHERE ...)`, then repeat the condition here.
SELECT
    key, run_id, began_at, project, job, context, source,
    $outcome,
    first_seen_at, last_seen_at, replay_of, parent_id, parent_step, root_id, alias, parent_alias, root_alias
FROM
(
    SELECT
        key,
        run_id,
        coalesce(max(i.source), 'custom') AS source,
        nullIf(max(i.parent_id), run_id) AS parent_id,
        min(i.began_at) AS began_at,
        min(i.started_at) AS started_at,
        min(i.first_seen_at) AS first_seen_at,
        min(i.first_error) AS first_error,
        max(i.ending) AS ending,
        max(i.last_seen_at) AS last_seen_at,
        max(i.last_received_at) AS last_received_at,
        maxMap(i.heard_by_emitter) AS heard_by_emitter,
        max(i.heartbeat_s) AS heartbeat_s,
        max(i.project) AS project,
        max(i.job) AS job,
        max(i.context) AS context,
        max(i.replay_of) AS replay_of,
        max(i.parent_step) AS parent_step,
        max(i.root_id) AS root_id,
        max(i.alias) AS alias,
        max(i.parent_alias) AS parent_alias,
        max(i.root_alias) AS root_alias
    FROM run_index AS i
    GROUP BY key, run_id
) AS f
