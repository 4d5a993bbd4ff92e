-- When each emitter was last heard from, in a form that a repeat cannot move: the greatest seq * 10^18 - arrival,
-- which is the first arrival of its latest event. Rows from before this column have 0.
ALTER TABLE run_folds
    ADD COLUMN IF NOT EXISTS heard Decimal(38, 0) EPHEMERAL,
    ADD COLUMN IF NOT EXISTS heard_by_emitter SimpleAggregateFunction(maxMap, Map(Int64, Int128))
        DEFAULT map(emitter, toInt128(heard)) CODEC(ZSTD);

ALTER TABLE run_index
    ADD COLUMN IF NOT EXISTS heard_by_emitter SimpleAggregateFunction(maxMap, Map(Int64, Int128)) CODEC(ZSTD);

ALTER TABLE run_index_feed MODIFY QUERY
SELECT
    fromUnixTimestamp64Second(intDiv(toUnixTimestamp64Second(began_at), 3600) * 3600, 'UTC') AS hour,
    cityHash64(run_id) AS key,
    run_id,
    -- The earliest moment that this batch speaks of.
    if(ending.duration_us < 0, first_seen_at, least(first_seen_at, fromUnixTimestamp64Micro(ending.ts - ending.duration_us, 'UTC'))) AS began_at,
    job, project, context, source, parent_id, parent_step, root_id, alias, parent_alias, root_alias, replay_of,
    heartbeat_s, started_at, ending, first_error, first_seen_at, last_seen_at, last_received_at, heard_by_emitter
FROM run_folds;

-- A flat event with no `event_id` that reached Kafka up to this time is known by its offset, even if it has a
-- time of its own, because that is how this store may already hold it. A new store has no row.
CREATE TABLE IF NOT EXISTS offset_identities
(
    through DateTime64(6, 'UTC')
)
ENGINE = ReplacingMergeTree
ORDER BY through
SETTINGS $common;

INSERT INTO offset_identities
SELECT now64(6)
WHERE (SELECT count() FROM events) + (SELECT count() FROM tombstones) > 0 AND (SELECT count() FROM offset_identities) = 0;
