-- The watch keeps all that it knows here, so that another worker can take over.

-- When a row was written, which for a backlog is long after it was received. The index lets
-- the watch find new rows without reading old ones, and without another table fed by every insert.
ALTER TABLE run_folds
    ADD COLUMN IF NOT EXISTS stored_at SimpleAggregateFunction(max, DateTime64(6, 'UTC')) DEFAULT now64(6),
    ADD INDEX IF NOT EXISTS by_stored_at stored_at TYPE minmax GRANULARITY 1;

-- Unbroken spells in which a gateway could take events.
CREATE TABLE IF NOT EXISTS gateway_spells
(
    since DateTime64(6, 'UTC'),
    until DateTime64(6, 'UTC')
)
ENGINE = ReplacingMergeTree(until)
ORDER BY since
SETTINGS $common;

CREATE TABLE IF NOT EXISTS watch_state
(
    only_row UInt8 DEFAULT 1,
    keeper String,
    since DateTime64(6, 'UTC'),
    through DateTime64(6, 'UTC'),
    stored_after Int64,
    last_stored_at Nullable(DateTime64(6, 'UTC')),
    lag_limit_s Float64,
    saved_at DateTime64(6, 'UTC'),
    version UInt64 DEFAULT toUnixTimestamp64Nano(now64(9))
)
ENGINE = ReplacingMergeTree(version)
ORDER BY only_row
SETTINGS $common;

-- What has been reported and passed on for each run.
CREATE TABLE IF NOT EXISTS watched_runs
(
    run_id String CODEC(ZSTD),
    status LowCardinality(String),
    findings Array(String),
    note LowCardinality(Nullable(String)),
    version UInt64 DEFAULT toUnixTimestamp64Nano(now64(9)) CODEC(Delta, ZSTD)
)
ENGINE = ReplacingMergeTree(version)
ORDER BY run_id
SETTINGS index_granularity = 1024, $common;

CREATE TABLE IF NOT EXISTS watched_jobs
(
    job String,
    project String,
    context String,
    last_start SimpleAggregateFunction(max, DateTime64(6, 'UTC')),
    last_success SimpleAggregateFunction(max, Tuple(ended DateTime64(6, 'UTC'), version UInt64, learning Bool, attempt String))
)
ENGINE = AggregatingMergeTree
ORDER BY (job, project, context)
SETTINGS index_granularity = 256, $common;

-- Names by which runs find each other: those that a run declares, and those that it gives for runs above it.
CREATE TABLE IF NOT EXISTS run_ties
(
    declared Bool,
    name String CODEC(ZSTD),
    run_id String CODEC(ZSTD)
)
ENGINE = ReplacingMergeTree
ORDER BY (declared, name, run_id)
SETTINGS index_granularity = 1024, $common;

-- The durations and counts of successful runs. `hour` counts hours since 1970 on the job's own clock.
CREATE TABLE IF NOT EXISTS job_samples
(
    job_id LowCardinality(String),
    hour Int32 CODEC(Delta, ZSTD),
    run_id String CODEC(ZSTD),
    at DateTime64(6, 'UTC') CODEC(Delta, ZSTD),
    measures Map(LowCardinality(String), Float64) CODEC(ZSTD)
)
ENGINE = ReplacingMergeTree
PARTITION BY intDiv(hour, 24 * 91)
ORDER BY (job_id, hour, run_id)
SETTINGS index_granularity = 512, $common;

CREATE TABLE IF NOT EXISTS incident_records
(
    id String,
    key String,
    kind LowCardinality(String),
    project Nullable(String),
    job Nullable(String),
    context Nullable(String),
    run_id Nullable(String),
    summary String CODEC(ZSTD),
    occurrences UInt64,
    opened_at DateTime64(6, 'UTC'),
    last_at DateTime64(6, 'UTC'),
    announced Bool,
    resolved_at Nullable(DateTime64(6, 'UTC')),
    resolution LowCardinality(Nullable(String)),
    findings String CODEC(ZSTD),
    run_ids Array(String) CODEC(ZSTD), -- every run that the row says anything about
    version UInt64 DEFAULT toUnixTimestamp64Nano(now64(9))
)
ENGINE = ReplacingMergeTree(version)
ORDER BY id
SETTINGS index_granularity = 256, $common;

CREATE TABLE IF NOT EXISTS dismissals
(
    id String,
    dismissed_at DateTime64(6, 'UTC') DEFAULT now64(6)
)
ENGINE = ReplacingMergeTree
ORDER BY id
SETTINGS $common;

-- Alerts and notices wait here until their destination has taken them.
CREATE TABLE IF NOT EXISTS outbox
(
    destination LowCardinality(String),
    position UInt64 CODEC(Delta, ZSTD),
    run_id String CODEC(ZSTD),
    body String CODEC(ZSTD)
)
ENGINE = ReplacingMergeTree
ORDER BY (destination, position)
SETTINGS index_granularity = 1024, $common;

CREATE TABLE IF NOT EXISTS deliveries
(
    destination String,
    position UInt64
)
ENGINE = ReplacingMergeTree(position)
ORDER BY destination
SETTINGS $common;
