-- What waits for this destination?
SELECT destination, position, run_id, body
FROM outbox
WHERE destination = {destination:String} AND position > {after:UInt64}
ORDER BY destination, position
LIMIT 1 BY position
LIMIT {limit:UInt32}
