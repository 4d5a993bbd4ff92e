"""What `runmeter doctor` checks with a server's settings."""

import shutil
from collections.abc import Iterator
from contextlib import closing

from confluent_kafka import KafkaException

from runmeter_common.diagnosis import Diagnosis
from runmeter_common.formatting import dead_letters_text
from runmeter_common.settings import SettingError, Settings
from runmeter_server.doctor.kafka import check_kafka
from runmeter_streams.app import consumer_group
from runmeter_streams.kafka_admin import KafkaAdmin
from runmeter_warehouse.catalog import named_query
from runmeter_warehouse.connection import Warehouse
from runmeter_warehouse.errors import QueryError, WarehouseError, wrap_errors
from runmeter_warehouse.migrate import known_migrations, pending_migrations, require_version
from runmeter_warehouse.reading.sandbox import run_sql
from runmeter_watch.config import load_config


def check_server(warehouse: Warehouse, settings: Settings | None = None) -> list[Diagnosis]:
    """By default with the settings that the store was opened with."""
    settings = settings or warehouse.settings
    findings = list(_check_store(warehouse))
    try:
        load_config(settings)
    except SettingError as error:
        findings.append(Diagnosis("runmeter.toml", "problem", str(error)))
    if settings.kafka:
        findings += check_kafka(settings)
        if all(finding.status != "problem" for finding in findings):
            findings.append(_check_workers(settings, warehouse))
    return findings


def _check_store(warehouse: Warehouse) -> Iterator[Diagnosis]:
    check = "ClickHouse"
    try:
        with wrap_errors(), closing(warehouse.connect_bare()) as client:
            require_version(client)
            place = f"embedded in {warehouse.folder}" if warehouse.embedded else "a server"
            yield Diagnosis(check, "ok", f"version {client.server_version}, {place}")
            started = client.query(named_query("has_migrations"), {"name": warehouse.database}).result_rows
        check = "migrations"
        if pending := pending_migrations(warehouse) if started else list(known_migrations()):
            yield Diagnosis(check, "problem", f"not applied: {', '.join(pending)}. Run `runmeter migrate`")
            return
        yield Diagnosis(check, "ok", f"up to {max(known_migrations())}")
        check = "queries"
        run_sql(warehouse, named_query("no_logs"))
        if not warehouse.embedded and not warehouse.settings.clickhouse_reader:
            yield Diagnosis(check, "warning", "users' SQL runs as the writer: set RUNMETER_CLICKHOUSE_READER")
        check = "dead letters"
        [letters] = warehouse.query("dead_letter_summary")
        yield Diagnosis(check, "warning" if letters["total"] else "ok", dead_letters_text(letters) or "none")
    except (WarehouseError, SettingError, QueryError) as error:
        yield Diagnosis(check, "problem", str(error))
    if warehouse.embedded:
        free = shutil.disk_usage(warehouse.folder).free
        yield Diagnosis(
            "disk", "ok" if free > 2**30 else "warning", f"{free / 2**30:,.1f} GiB free for the store"
        )


def _check_workers(settings: Settings, warehouse: Warehouse) -> Diagnosis:
    kafka = KafkaAdmin(settings)
    try:
        group = consumer_group(settings, warehouse)
        working, waiting = kafka.has_members(group), sum(kafka.lag(group).values())
    except (KafkaException, WarehouseError) as error:
        return Diagnosis("workers", "problem", str(error))
    detail = f"{'running' if working else 'none'} in group {group}, with {waiting:,} messages waiting"
    return Diagnosis("workers", "ok" if working else "problem", detail)
