-- Which runs match these filters, newest first?
-- With `depth`, only about that many of the newest candidates are looked at: ask again without it if too few match.
-- `before` and `before_id` take a run's `began_at` and id, to go on from it.
WITH
    coalesce({since:Nullable(DateTime64(6))}, toDateTime64('1900-01-01', 6, 'UTC')) AS wanted_since,
    coalesce({before:Nullable(DateTime64(6))}, {until:Nullable(DateTime64(6))}, toDateTime64('2250-01-01', 6, 'UTC')) AS wanted_until,
    {parent:Nullable(String)} AS wanted_parent,
    parent_aliases AS
    (
        SELECT alias FROM run_folds WHERE run_id = wanted_parent
        UNION ALL
        SELECT alias FROM step_folds WHERE run_id = wanted_parent
    ),
    {job:Nullable(String)} AS wanted_job,
    {project:Nullable(String)} AS wanted_project,
    {context:Nullable(String)} AS wanted_context,
    {source:Nullable(String)} AS wanted_source,
    {status:Array(String)} AS wanted_statuses,
    notEmpty(wanted_statuses) AND hasAll(['success', 'failure', 'stopped'], wanted_statuses) AS wants_ended,
    notEmpty(wanted_statuses) AND hasAll(['running', 'lost'], wanted_statuses) AS wants_open,
    {depth:Nullable(UInt32)} AS depth,
    if(depth IS NULL, wanted_since, (
        SELECT if(count() < depth, wanted_since, greatest(wanted_since, min(began_at)))
        FROM
        (
            SELECT began_at
            FROM run_index
            WHERE hour <= wanted_until AND began_at <= wanted_until
                AND (wanted_job IS NULL OR job = wanted_job)
                AND (wanted_project IS NULL OR project = wanted_project)
                AND (NOT wants_ended OR has(wanted_statuses, ending.status))
            ORDER BY hour DESC, began_at DESC
            LIMIT coalesce(depth, 0)
        )
    )) AS horizon
SELECT run_id, began_at, project, job, context, source, status, started_at, ended_at, duration_ms, message, replay_of
FROM run_outlines
WHERE key IN (
        -- A run's facts may be spread over several rows, so each row is held to one condition: the narrowest.
        SELECT key
        FROM run_index
        WHERE hour > horizon - INTERVAL 1 HOUR AND multiIf(
            wanted_parent IS NOT NULL, parent_id = wanted_parent OR parent_alias IN parent_aliases,
            wanted_job IS NOT NULL, job = wanted_job,
            wants_ended, has(wanted_statuses, ending.status),
            wants_open, key NOT IN (SELECT key FROM run_index WHERE wants_open AND ending.status != ''),
            wanted_project IS NOT NULL, project = wanted_project,
            wanted_context IS NOT NULL, context = wanted_context,
            wanted_source != 'custom', source = wanted_source,
            hour <= wanted_until
        )
    )
    AND began_at >= horizon
    AND (began_at < wanted_until OR (began_at = wanted_until AND run_id < coalesce({before_id:Nullable(String)}, '')))
    AND (wanted_job IS NULL OR job = wanted_job)
    AND (wanted_project IS NULL OR project = wanted_project)
    AND (wanted_context IS NULL OR context = wanted_context)
    AND (wanted_source IS NULL OR source = wanted_source)
    AND (empty(wanted_statuses) OR has(wanted_statuses, status))
    AND (wanted_parent IS NULL OR coalesce(parent_id = wanted_parent, parent_alias IN parent_aliases))
ORDER BY began_at DESC, run_id DESC
LIMIT coalesce({limit:Nullable(UInt32)}, 50)
