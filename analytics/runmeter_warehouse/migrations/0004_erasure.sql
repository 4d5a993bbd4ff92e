-- What was erased stays erased when a topic is replayed: whatever a row names is not stored again
-- if it was received up to `through`. The subject is one of
--   run                 the run `run_id`
--   event               the event (`run_id`, `emitter`, `number`)
--   refusal             the dead letter `number`
--   refusals, or a kind of event      all of them, by retention
CREATE TABLE IF NOT EXISTS tombstones
(
    subject LowCardinality(String),
    run_id String,
    emitter Int64,
    number Int64,
    through DateTime64(6, 'UTC'),
    INDEX by_time through TYPE minmax GRANULARITY 1
)
ENGINE = ReplacingMergeTree(through)
ORDER BY (subject, run_id, emitter, number)
SETTINGS $common;

-- 0 days keeps a kind of data for ever, as does having no row.
CREATE TABLE IF NOT EXISTS retention
(
    kind String,
    days UInt32,
    set_at DateTime64(6, 'UTC') DEFAULT now64(6)
)
ENGINE = ReplacingMergeTree(set_at)
ORDER BY kind
SETTINGS $common;
