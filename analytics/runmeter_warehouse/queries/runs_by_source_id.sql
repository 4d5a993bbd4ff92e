-- Which runs does their own tool know by this id?
SELECT DISTINCT run_id FROM run_folds WHERE source_id = {source_id:String} ORDER BY run_id LIMIT 6
