-- Which objects did this run change? Each has its number of records, and a few of them.
SELECT object, count() AS records, groupArray(10)(record) AS sample
FROM changes
WHERE run_id = {run_id:String}
GROUP BY object
ORDER BY object
LIMIT 50
