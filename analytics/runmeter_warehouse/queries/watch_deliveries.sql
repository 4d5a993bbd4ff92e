-- How far has each destination been served, and how far does its queue go?
SELECT destination, max(taken) AS delivered, greatest(max(taken), max(put)) AS queued
FROM
(
    SELECT destination, position AS taken, toUInt64(0) AS put FROM deliveries
    UNION ALL
    SELECT toString(destination), toUInt64(0), max(position) FROM outbox GROUP BY destination
)
GROUP BY destination
