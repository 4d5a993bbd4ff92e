-- Which of these runs did a person stop at a terminal?
SELECT run_id
FROM events
WHERE kind = 'run_end' AND run_id IN {keys:Array(String)}
GROUP BY run_id
HAVING max((coalesce(order, seq), ts, coalesce(label, ''))).3 = 'terminal'
