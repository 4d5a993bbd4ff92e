-- Where did the watch get to?
SELECT * EXCEPT version FROM watch_state FINAL
