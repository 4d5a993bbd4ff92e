-- Up to when are flat events on Kafka known by their offsets alone?
SELECT toUnixTimestamp64Micro(min(o.through)) AS through FROM offset_identities AS o
