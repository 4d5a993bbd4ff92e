-- When, of late, could a gateway take events?
SELECT since, max(s.until) AS until FROM gateway_spells AS s GROUP BY since ORDER BY until DESC LIMIT 200
