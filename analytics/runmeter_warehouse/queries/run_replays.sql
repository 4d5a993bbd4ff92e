-- Which runs are replays of these?
SELECT * EXCEPT (key)
FROM run_outlines
WHERE key IN (SELECT key FROM run_index WHERE replay_of IN {run_ids:Array(String)})
    AND replay_of IN {run_ids:Array(String)}
ORDER BY began_at
