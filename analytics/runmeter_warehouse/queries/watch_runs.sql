-- What does the watch need to know about these runs?
-- Older stores have names of any length. Cut short, they fit a look-up and a notice.
SELECT
    run_id, project, job, context, status, started_at, ended_at, duration_ms,
    message, code, errors, warnings, events_received, events_expected, parameters,
    heartbeat_s, first_seen_at, last_seen_at, received_at, silent_after,
    toBool(source IN ('talend', 'hop', 'redcap', 'openwferu') OR JSONExtractBool(coalesce(details, ''), 'imported')) AS imported,
    leftUTF8(r.source, 4096) AS source,
    leftUTF8(r.source_id, 4096) AS source_id,
    leftUTF8(r.host, 4096) AS host,
    leftUTF8(r.user, 4096) AS user,
    leftUTF8(r.replay_of, 2048) AS replay_of,
    leftUTF8(r.parent_id, 2048) AS parent_id,
    leftUTF8(r.root_id, 2048) AS root_id,
    leftUTF8(r.alias, 2048) AS alias,
    leftUTF8(r.parent_alias, 2048) AS parent_alias,
    leftUTF8(r.root_alias, 2048) AS root_alias
FROM run_facts AS r
WHERE run_id IN {keys:Array(String)}
