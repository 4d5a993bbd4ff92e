-- The folds are ordered by run id, which scatters one night's runs over the whole table. This is a narrow
-- copy of `run_folds` in order of time. A run has a row for each hour in which a batch of its events began,
-- so read it through `run_outlines`. `key` is a hash of the run id, which is quick to scan for a run's rows.
CREATE TABLE IF NOT EXISTS run_index
(
    hour DateTime64(0, 'UTC'),
    key UInt64,
    run_id String,
    began_at SimpleAggregateFunction(min, DateTime64(6, 'UTC')),
    job SimpleAggregateFunction(max, Nullable(String)),
    project SimpleAggregateFunction(max, Nullable(String)),
    context SimpleAggregateFunction(max, Nullable(String)),
    source SimpleAggregateFunction(max, Nullable(String)),
    parent_id SimpleAggregateFunction(max, Nullable(String)),
    parent_step SimpleAggregateFunction(max, Nullable(String)),
    root_id SimpleAggregateFunction(max, Nullable(String)),
    alias SimpleAggregateFunction(max, Nullable(String)),
    parent_alias SimpleAggregateFunction(max, Nullable(String)),
    root_alias SimpleAggregateFunction(max, Nullable(String)),
    replay_of SimpleAggregateFunction(max, Nullable(String)),
    heartbeat_s SimpleAggregateFunction(max, Nullable(Int64)),
    started_at SimpleAggregateFunction(min, Nullable(DateTime64(6, 'UTC'))),
    ending SimpleAggregateFunction(max, Tuple(order Int64, ts Int64, status String, duration_us Int64, message String)),
    first_error SimpleAggregateFunction(min, Tuple(ts Int64, order Int64, message String)),
    first_seen_at SimpleAggregateFunction(min, DateTime64(6, 'UTC')),
    last_seen_at SimpleAggregateFunction(max, DateTime64(6, 'UTC')),
    last_received_at SimpleAggregateFunction(max, DateTime64(6, 'UTC')),
    INDEX by_parent parent_id TYPE bloom_filter(0.001),
    INDEX by_alias alias TYPE bloom_filter(0.001),
    INDEX by_parent_alias parent_alias TYPE bloom_filter(0.001)
)
ENGINE = AggregatingMergeTree
ORDER BY (hour, key, run_id)
SETTINGS index_granularity = 4096, min_rows_for_wide_part = 50000, $common;

CREATE MATERIALIZED VIEW IF NOT EXISTS run_index_feed TO run_index AS
SELECT
    fromUnixTimestamp64Second(intDiv(toUnixTimestamp64Second(began_at), 3600) * 3600, 'UTC') AS hour,
    cityHash64(run_id) AS key,
    run_id,
    -- The earliest moment that this batch speaks of.
    if(ending.duration_us < 0, first_seen_at, least(first_seen_at, fromUnixTimestamp64Micro(ending.ts - ending.duration_us, 'UTC'))) AS began_at,
    job, project, context, source, parent_id, parent_step, root_id, alias, parent_alias, root_alias, replay_of,
    heartbeat_s, started_at, ending, first_error, first_seen_at, last_seen_at, last_received_at
FROM run_folds;

ALTER TABLE step_folds ADD INDEX IF NOT EXISTS by_alias alias TYPE bloom_filter(0.001) GRANULARITY 16;
