-- What is the whole record of each open incident?
SELECT * EXCEPT (run_ids, version) FROM incident_records FINAL WHERE resolved_at IS NULL AND id NOT IN (SELECT id FROM dismissals)
