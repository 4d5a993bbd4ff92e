CREATE TABLE arrived
(
    run_id String, emitter Int64, job Nullable(String), project Nullable(String), source Nullable(String),
    host Nullable(String), user Nullable(String),
    seq Int64, ts Int64, kind LowCardinality(String), step LowCardinality(String), level Nullable(String),
    message Nullable(String), part Int64, status Nullable(String), duration_us Nullable(Int64),
    label Nullable(String), count Nullable(Int64), sent Nullable(Int64)
)
ENGINE = Null;

CREATE MATERIALIZED VIEW to_events TO events AS
SELECT run_id, emitter, seq, fromUnixTimestamp64Micro(a.ts) AS ts, kind, step, level, message, part, status,
    duration_us, label, count, sent, now64(6) AS received_at
FROM arrived AS a;

CREATE MATERIALIZED VIEW to_steps TO step_folds AS
SELECT run_id, step, emitter, part,
    minIf(toNullable(fromUnixTimestamp64Micro(ts)), kind = 'step_start') AS started_at,
    max(if(kind = 'step_end', (seq, ts, ifNull(status, ''), ifNull(duration_us, -1), ifNull(message, '')), (-9223372036854775808, 0, '', -1, ''))) AS ending
FROM arrived WHERE kind IN ('step_start', 'step_end') GROUP BY run_id, step, emitter, part;

CREATE MATERIALIZED VIEW to_meters TO meter_folds AS
SELECT run_id, step, assumeNotNull(a.label) AS label, emitter, part, max((seq, ts, assumeNotNull(count))) AS latest
FROM arrived AS a WHERE kind = 'meter' GROUP BY run_id, step, label, emitter, part;

CREATE MATERIALIZED VIEW to_runs TO run_folds AS
WITH toUInt64(toUInt64(a.emitter) * 0x9E3779B97F4A7C15 + seq) AS identity
SELECT run_id, max(a.job) AS job, max(a.project) AS project, max(a.source) AS source, max(a.host) AS host, max(a.user) AS user,
    minIf(toNullable(fromUnixTimestamp64Micro(ts)), kind = 'run_start') AS started_at,
    max(if(kind = 'run_end', (seq, ts, ifNull(status, ''), ifNull(duration_us, -1), ifNull(message, '')), (-9223372036854775808, 0, '', -1, ''))) AS ending,
    min(if(ifNull(level, '') IN ('error', 'critical'), (ts, seq, ifNull(message, '')), (9223372036854775807, 0, ''))) AS first_error,
    fromUnixTimestamp64Micro(min(ts)) AS first_seen_at, fromUnixTimestamp64Micro(max(ts)) AS last_seen_at,
    now64(6) AS first_received_at, now64(6) AS last_received_at,
    groupBitmapState(identity) AS event_set,
    groupBitmapStateIf(identity, ifNull(level, '') IN ('error', 'critical')) AS error_set,
    groupBitmapStateIf(identity, ifNull(level, '') = 'warning') AS warning_set,
    map(a.emitter, ifNull(max(a.sent), 0)) AS sent_by_emitter,
    map(a.emitter, toInt64(0)) AS dropped_by_emitter
FROM arrived AS a GROUP BY run_id, a.emitter
