-- How many dead letters are there, and where and why were the newest set aside? One is given for each cause.
SELECT sum(letters) AS total, groupArray(3)((origin, cause)) AS newest
FROM
(
    SELECT leftUTF8(reason, 200) AS cause, count() AS letters, argMax(r.origin, received_at) AS origin
    FROM refusals AS r FINAL
    GROUP BY cause
    ORDER BY max(received_at) DESC, cause
)
