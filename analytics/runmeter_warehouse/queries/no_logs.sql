-- May this user read the views? No row is returned.
SELECT 1 FROM logs LIMIT 0
