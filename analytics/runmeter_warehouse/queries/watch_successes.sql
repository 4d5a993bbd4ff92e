-- When was each of these pieces of work last done?
SELECT attempt FROM latest_successes FINAL WHERE work IN {keys:Array(String)}
