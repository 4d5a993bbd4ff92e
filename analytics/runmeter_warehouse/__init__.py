"""ClickHouse: tables, views and every query."""
