-- How many tombstones are there, and until when does one of an alias hold?
SELECT count() AS size, maxIf(toUnixTimestamp64Micro(through), subject = 'alias') AS aliases FROM tombstones
