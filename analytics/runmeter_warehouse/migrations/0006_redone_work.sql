-- The latest success of each job with each set of declared parameters. `work` is a hash of both.
CREATE TABLE IF NOT EXISTS latest_successes
(
    work String,
    run_id String CODEC(ZSTD),
    ended DateTime64(6, 'UTC'),
    attempt String CODEC(ZSTD)
)
ENGINE = ReplacingMergeTree(ended)
ORDER BY work
SETTINGS index_granularity = 256, $common;

-- The announced incidents that were merged into this one. A paging service knows it by their ids.
ALTER TABLE incident_records ADD COLUMN IF NOT EXISTS merged_ids Array(String);
