-- What do these runs' own events say of them?
SELECT * EXCEPT (silent_after) FROM run_facts WHERE run_id IN {run_ids:Array(String)}
