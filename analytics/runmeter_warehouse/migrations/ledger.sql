CREATE TABLE IF NOT EXISTS migrations
(
    name String,
    applied_at DateTime64(6, 'UTC') DEFAULT now64(6),
    id UUID DEFAULT generateUUIDv4()
)
ENGINE = MergeTree
ORDER BY name
SETTINGS $common;
