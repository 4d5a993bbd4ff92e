-- Which run ids start with this text?
SELECT DISTINCT run_id FROM run_folds WHERE startsWith(run_id, {prefix:String}) ORDER BY run_id LIMIT 6
