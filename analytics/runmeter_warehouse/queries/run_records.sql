-- Which records of this object did this run report?
SELECT record FROM changes WHERE run_id = {run_id:String} AND object = {object:String} LIMIT coalesce({limit:Nullable(UInt32)}, 1000)
