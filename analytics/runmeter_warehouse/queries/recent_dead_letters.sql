-- What input was refused, and why? Newest first.
SELECT received_at, source, origin, reason, leftUTF8(d.payload, 2000) AS payload, encoding
FROM dead_letters AS d
ORDER BY received_at DESC, id
LIMIT coalesce({limit:Nullable(UInt32)}, 50) OFFSET coalesce({offset:Nullable(UInt32)}, 0)
