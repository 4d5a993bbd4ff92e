-- How up to date is the data?
SELECT
    through, lag_s, last_stored_at,
    (
        SELECT count() FROM
        (
            SELECT max(last_success) AS latest FROM watched_jobs GROUP BY job, project, context
            HAVING latest.learning AND latest.ended > now() - INTERVAL 8 DAY
        )
    ) AS jobs_learning
FROM watch_position
