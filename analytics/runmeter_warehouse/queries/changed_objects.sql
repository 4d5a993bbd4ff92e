-- Which objects have runs reported changes to?
SELECT label AS object, max(ts) AS last_changed_at FROM events WHERE kind = 'summary' GROUP BY label ORDER BY last_changed_at DESC LIMIT 200
