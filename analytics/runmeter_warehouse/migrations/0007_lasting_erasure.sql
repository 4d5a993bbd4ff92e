-- Earlier releases erased and expired records, but not their copies in messages. Name the runs that may
-- hold such copies, so that the next deletion blanks them. `tombstones.py` describes every subject.
INSERT INTO tombstones (subject, run_id, through)
SELECT 'copies', run_id, max(through) FROM tombstones WHERE subject = 'event' GROUP BY run_id;

INSERT INTO tombstones (subject, run_id, through)
SELECT 'copies', run_id, max(received_at)
FROM events
WHERE kind IN ('run_end', 'step_end', 'log')
    AND received_at <= (SELECT max(through) FROM tombstones WHERE subject = 'summary')
    AND if(label = 'rcc_job_log', match(message, '^\\s*[\\[{]'), emitter != 0 AND startsWith(message, '{"') AND (kind != 'log' OR sent IS NOT NULL))
GROUP BY run_id;
