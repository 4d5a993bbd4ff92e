-- What are the last lines that this run logged? `before` takes the `place` of a line, to go on from it.
WITH
    [toUnixTimestamp64Micro(ts), coalesce(order, seq), emitter, seq] AS place,
    {step:Nullable(String)} AS wanted_step
SELECT run_id, nullIf(toString(e.step), '') AS step, ts, level, message, code, label AS channel, data, place, received_at
FROM events AS e FINAL
WHERE kind = 'log' AND run_id = {run_id:String}
    AND (empty({levels:Array(String)}) OR level IN {levels:Array(String)})
    AND (wanted_step IS NULL OR e.step = wanted_step OR startsWith(e.step, wanted_step || '/'))
    AND (empty({before:Array(Int64)}) OR place < {before:Array(Int64)})
    AND ({until:Nullable(DateTime64(6))} IS NULL OR ts <= {until:Nullable(DateTime64(6))})
ORDER BY ts DESC, coalesce(order, seq) DESC, emitter DESC, seq DESC
LIMIT coalesce({limit:Nullable(UInt32)}, 200)
