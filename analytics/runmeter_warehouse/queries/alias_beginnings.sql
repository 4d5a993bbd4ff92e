-- When did each run that declares one of these aliases begin?
SELECT run_id, alias, toUnixTimestamp64Micro(min(first_seen_at)) AS first
FROM run_index WHERE alias IN {keys:Array(String)} GROUP BY run_id, alias
