-- Which runs in one slice of all ids have a tombstone of these subjects?
SELECT DISTINCT run_id FROM tombstones
WHERE subject IN {subjects:Array(String)} AND cityHash64(run_id) % {slices:UInt32} = {number:UInt32}
