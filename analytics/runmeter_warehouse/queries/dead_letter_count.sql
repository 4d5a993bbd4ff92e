-- How much input has been refused since this time?
SELECT count() AS refused FROM dead_letters WHERE received_at >= {since:DateTime64(6)}
