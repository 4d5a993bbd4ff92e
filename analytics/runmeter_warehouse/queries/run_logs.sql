-- What did this run log? `beyond` takes the `place` of a line, to go on from it in the same direction.
WITH
    [toUnixTimestamp64Micro(ts), coalesce(order, seq), emitter, seq] AS place,
    {step:Nullable(String)} AS wanted_step,
    {beyond:Array(Int64)} AS beyond,
    coalesce({backwards:Nullable(Bool)}, false) AS backwards,
    -toInt64(backwards) AS flip  -- flipping every bit reverses an order
SELECT run_id, nullIf(toString(e.step), '') AS step, ts, level, message, code, label AS channel, data, place, received_at
FROM events AS e FINAL
WHERE kind = 'log' AND run_id = {run_id:String}
    AND (empty({levels:Array(String)}) OR level IN {levels:Array(String)})
    AND (wanted_step IS NULL OR e.step = wanted_step OR startsWith(e.step, wanted_step || '/'))
    AND (empty(beyond) OR if(backwards, place < beyond, place > beyond))
    AND ({until:Nullable(DateTime64(6))} IS NULL OR ts <= {until:Nullable(DateTime64(6))})
    AND ({received_since:Nullable(DateTime64(6))} IS NULL OR received_at >= {received_since:Nullable(DateTime64(6))})
ORDER BY
    bitXor(toUnixTimestamp64Micro(ts), flip), bitXor(coalesce(order, seq), flip), bitXor(emitter, flip), bitXor(seq, flip)
LIMIT coalesce({limit:Nullable(UInt32)}, 200)
