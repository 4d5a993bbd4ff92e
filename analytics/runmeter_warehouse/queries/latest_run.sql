-- When did the newest run begin? A run whose clock is far ahead is passed over.
SELECT began_at
FROM run_index
WHERE hour <= now() AND began_at <= now() + INTERVAL 5 MINUTE
ORDER BY hour DESC, began_at DESC
LIMIT 1
