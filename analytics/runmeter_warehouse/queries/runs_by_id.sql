-- These runs, in outline.
SELECT * EXCEPT (key)
FROM run_outlines
WHERE key IN (SELECT cityHash64(arrayJoin({run_ids:Array(String)}))) AND run_id IN {run_ids:Array(String)}
