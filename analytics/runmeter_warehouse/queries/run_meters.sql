-- What did these runs count?
SELECT * FROM meters WHERE run_id IN {run_ids:Array(String)} ORDER BY run_id, step NULLS FIRST, reference_label NULLS FIRST, label
