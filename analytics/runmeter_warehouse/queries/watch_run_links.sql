-- Which runs declare these names, or give them for a run above?
SELECT DISTINCT declared, name, run_id FROM run_ties WHERE declared = {declared:Bool} AND name IN {keys:Array(String)}
