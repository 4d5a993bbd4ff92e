-- Run this on each replica before runmeter first starts. They need Keeper, and a `replica` macro each.
-- In a Replicated database, `runmeter migrate` makes Replicated tables.
CREATE DATABASE IF NOT EXISTS runmeter
ENGINE = Replicated('/clickhouse/databases/runmeter', 'all', '{replica}');
