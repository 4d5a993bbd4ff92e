-- What steps did these runs have?
SELECT * FROM steps WHERE run_id IN {run_ids:Array(String)} ORDER BY started_at, step
