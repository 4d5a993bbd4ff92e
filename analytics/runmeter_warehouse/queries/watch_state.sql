-- Where did the watch get to?
SELECT * EXCEPT (only_row, version) FROM watch_state FINAL
