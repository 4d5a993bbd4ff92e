-- Every table tolerates the same row twice. The *_folds tables hold partial results, which are merged
-- here and in the workers by the same idempotent operations: min, max and set union.
-- "Latest" is the max of a tuple that starts with its order. Read max(t).x, or with FINAL materialize(t).x, never t.x.

CREATE TABLE IF NOT EXISTS events
(
    kind Enum8('run_start' = 1, 'run_end' = 2, 'step_start' = 3, 'step_end' = 4, 'meter' = 5,
               'log' = 6, 'summary' = 7, 'journal' = 8, 'heartbeat' = 9),
    run_id String CODEC(ZSTD),
    emitter Int64,
    seq Int64 CODEC(Delta, ZSTD),
    ts DateTime64(6, 'UTC') CODEC(Delta, ZSTD),
    step LowCardinality(String),
    level LowCardinality(Nullable(String)),
    message Nullable(String) CODEC(ZSTD),
    part Int64 CODEC(Delta, ZSTD),
    status LowCardinality(Nullable(String)),
    duration_us Nullable(Int64) CODEC(ZSTD),
    label LowCardinality(Nullable(String)),
    count Nullable(Int64) CODEC(ZSTD),
    reference LowCardinality(Nullable(String)),
    reference_count Nullable(Int64),
    bands LowCardinality(Nullable(String)),
    code Nullable(Int64),
    data Nullable(String) CODEC(ZSTD),
    alias Nullable(String),
    order Nullable(Int64) CODEC(ZSTD),
    sent Nullable(Int64),
    dropped Nullable(Int64),
    received_at DateTime64(6, 'UTC') CODEC(Delta, ZSTD)
)
ENGINE = ReplacingMergeTree(received_at)
ORDER BY (kind, run_id, emitter, seq)
-- A batch is one file, which is quick to sync. Merged batches have a file a column, which is quick to merge and read.
SETTINGS min_rows_for_wide_part = 300000, $common;

CREATE TABLE IF NOT EXISTS run_folds
(
    run_id String,
    job SimpleAggregateFunction(max, Nullable(String)),
    project SimpleAggregateFunction(max, Nullable(String)),
    context SimpleAggregateFunction(max, Nullable(String)),
    source SimpleAggregateFunction(max, Nullable(String)),
    source_id SimpleAggregateFunction(max, Nullable(String)),
    parent_id SimpleAggregateFunction(max, Nullable(String)),
    parent_step SimpleAggregateFunction(max, Nullable(String)),
    root_id SimpleAggregateFunction(max, Nullable(String)),
    alias SimpleAggregateFunction(max, Nullable(String)),
    parent_alias SimpleAggregateFunction(max, Nullable(String)),
    root_alias SimpleAggregateFunction(max, Nullable(String)),
    replay_of SimpleAggregateFunction(max, Nullable(String)),
    host SimpleAggregateFunction(max, Nullable(String)),
    user SimpleAggregateFunction(max, Nullable(String)),
    pid SimpleAggregateFunction(max, Nullable(Int64)),
    version SimpleAggregateFunction(max, Nullable(String)),
    timezone SimpleAggregateFunction(max, Nullable(String)),
    heartbeat_s SimpleAggregateFunction(max, Nullable(Int64)),
    details SimpleAggregateFunction(max, Nullable(String)),
    parameters SimpleAggregateFunction(max, Nullable(String)),
    code SimpleAggregateFunction(max, Nullable(Int64)),
    started_at SimpleAggregateFunction(min, Nullable(DateTime64(6, 'UTC'))),
    -- With no end yet: the least order and an empty status. An unknown duration is -1.
    ending SimpleAggregateFunction(max, Tuple(order Int64, ts Int64, status String, duration_us Int64, message String)),
    -- With no error: the greatest time and an empty message.
    first_error SimpleAggregateFunction(min, Tuple(ts Int64, order Int64, message String)),
    first_seen_at SimpleAggregateFunction(min, DateTime64(6, 'UTC')),
    last_seen_at SimpleAggregateFunction(max, DateTime64(6, 'UTC')),
    first_received_at SimpleAggregateFunction(min, DateTime64(6, 'UTC')),
    last_received_at SimpleAggregateFunction(max, DateTime64(6, 'UTC')),
    event_ids Array(UInt64) EPHEMERAL,
    error_ids Array(UInt64) EPHEMERAL,
    warning_ids Array(UInt64) EPHEMERAL,
    event_set AggregateFunction(groupBitmap, UInt64) DEFAULT bitmapBuild(event_ids),
    error_set AggregateFunction(groupBitmap, UInt64) DEFAULT bitmapBuild(error_ids),
    warning_set AggregateFunction(groupBitmap, UInt64) DEFAULT bitmapBuild(warning_ids),
    -- Events that are identified by a hash are not in `event_set`: a bitmap of scattered numbers is slow.
    hashed_events SimpleAggregateFunction(groupUniqArrayArray, Array(Int64)) CODEC(NONE),
    emitter Int64 EPHEMERAL,
    sent Int64 EPHEMERAL,
    dropped Int64 EPHEMERAL,
    sent_by_emitter SimpleAggregateFunction(maxMap, Map(Int64, Int64)) DEFAULT map(emitter, sent),
    dropped_by_emitter SimpleAggregateFunction(maxMap, Map(Int64, Int64)) DEFAULT map(emitter, dropped),
    INDEX by_timezone timezone TYPE set(16) GRANULARITY 64
)
ENGINE = AggregatingMergeTree
ORDER BY run_id
SETTINGS index_granularity = 1024, min_rows_for_wide_part = 50000, $common;

CREATE TABLE IF NOT EXISTS step_folds
(
    run_id String CODEC(ZSTD),
    step LowCardinality(String),
    emitter Int64,
    part Int64 CODEC(Delta, ZSTD),
    started_at SimpleAggregateFunction(min, Nullable(DateTime64(6, 'UTC'))),
    ending SimpleAggregateFunction(max, Tuple(order Int64, ts Int64, status String, duration_us Int64, message String)) CODEC(ZSTD),
    alias SimpleAggregateFunction(max, Nullable(String))
)
ENGINE = AggregatingMergeTree
ORDER BY (run_id, step, emitter, part)
SETTINGS index_granularity = 2048, $common;

CREATE TABLE IF NOT EXISTS meter_folds
(
    run_id String CODEC(ZSTD),
    step LowCardinality(String),
    label LowCardinality(String),
    emitter Int64,
    part Int64,
    latest SimpleAggregateFunction(max, Tuple(order Int64, ts Int64, count Int64)) CODEC(ZSTD),
    reference SimpleAggregateFunction(max, Nullable(String)),
    reference_count SimpleAggregateFunction(max, Nullable(Int64)),
    bands SimpleAggregateFunction(max, Nullable(String))
)
ENGINE = AggregatingMergeTree
ORDER BY (run_id, step, label, emitter, part)
SETTINGS index_granularity = 2048, $common;

CREATE TABLE IF NOT EXISTS refusals
(
    id Int64,
    origin String,
    reason String,
    payload String CODEC(ZSTD),
    source LowCardinality(String),
    received_at DateTime64(6, 'UTC')
)
ENGINE = ReplacingMergeTree
ORDER BY id
SETTINGS $common;

-- Everything that reached any partition before `through` is stored.
CREATE TABLE IF NOT EXISTS progress
(
    topic String,
    partition Int32,
    offset Int64,
    through DateTime64(6, 'UTC')
)
ENGINE = ReplacingMergeTree(through)
ORDER BY (topic, partition)
SETTINGS $common;
