"""What `runmeter doctor` checks with a server's settings."""

import shutil
from collections.abc import Iterator
from contextlib import closing

from confluent_kafka import KafkaException

from runmeter.settings import SettingError
from runmeter_schemas.display import dead_letters_text
from runmeter_streams.app import consumer_group
from runmeter_streams.findings import Finding
from runmeter_streams.kafka_admin import KafkaAdmin
from runmeter_streams.kafka_checkup import check_kafka
from runmeter_streams.watch.config import load_config
from runmeter_warehouse.connection import Warehouse, WarehouseError, explained
from runmeter_warehouse.migrate import known_migrations, pending_migrations, require_version
from runmeter_warehouse.sandbox import QueryError, run_sql


def check_server(warehouse: Warehouse) -> list[Finding]:
    findings = list(_check_store(warehouse))
    try:
        load_config(warehouse.settings)
    except SettingError as error:
        findings.append(Finding("runmeter.toml", "problem", str(error)))
    if warehouse.settings.kafka:
        findings += check_kafka(warehouse.settings)
        if all(finding.status != "problem" for finding in findings):
            findings.append(_check_workers(warehouse))
    return findings


def _check_store(warehouse: Warehouse) -> Iterator[Finding]:
    check = "ClickHouse"
    try:
        with explained(), closing(warehouse.connect_bare()) as client:
            require_version(client)
            place = f"embedded in {warehouse.folder}" if warehouse.embedded else "a server"
            yield Finding(check, "ok", f"version {client.server_version}, {place}")
            ledger = "SELECT 1 FROM system.tables WHERE database = {name:String} AND name = 'migrations'"
            started = client.query(ledger, {"name": warehouse.database}).result_rows
        check = "migrations"
        if pending := pending_migrations(warehouse) if started else list(known_migrations()):
            yield Finding(check, "problem", f"not applied: {', '.join(pending)}. Run `runmeter migrate`")
            return
        yield Finding(check, "ok", f"up to {max(known_migrations())}")
        check = "queries"
        run_sql(warehouse, "SELECT 1 FROM logs LIMIT 0")
        if not warehouse.embedded and not warehouse.settings.get("CLICKHOUSE_READER"):
            yield Finding(check, "warning", "users' SQL runs as the writer: set RUNMETER_CLICKHOUSE_READER")
        check = "dead letters"
        [letters] = warehouse.query("dead_letter_summary")
        yield Finding(check, "warning" if letters["total"] else "ok", dead_letters_text(letters) or "none")
    except (WarehouseError, SettingError, QueryError) as error:
        yield Finding(check, "problem", str(error))
    if warehouse.embedded:
        free = shutil.disk_usage(warehouse.folder).free
        yield Finding(
            "disk", "ok" if free > 2**30 else "warning", f"{free / 2**30:,.1f} GiB free for the store"
        )


def _check_workers(warehouse: Warehouse) -> Finding:
    kafka = KafkaAdmin(warehouse.settings)
    try:
        group = consumer_group(warehouse)
        working, waiting = kafka.has_members(group), sum(kafka.lag(group).values())
    except (KafkaException, WarehouseError) as error:
        return Finding("workers", "problem", str(error))
    detail = f"{'running' if working else 'none'} in group {group}, with {waiting:,} messages waiting"
    return Finding("workers", "ok" if working else "problem", detail)
