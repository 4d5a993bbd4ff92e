"""What every server and worker does before it takes events."""

import logging

import stamina
from confluent_kafka import KafkaException

from runmeter_common.settings import Settings
from runmeter_streams.kafka_admin import KafkaAdmin
from runmeter_warehouse.connection import Warehouse
from runmeter_warehouse.errors import SetupError, StatementRefused, WarehouseError
from runmeter_warehouse.migrate import migrate
from runmeter_watch.config import load_config

log = logging.getLogger("runmeter")


class ProcessError(Exception):
    """The process cannot start or go on. The message is for its operator."""


def prepare(settings: Settings, warehouse: Warehouse, *, wait: bool = True) -> None:
    """Make the tables and topics. With `wait`, keep trying for as long as ClickHouse or Kafka is away."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    stamina.instrumentation.set_on_retry_hooks([])  # each caller logs its own failures
    warehouse.redirect_temp_files()
    load_config(settings)  # a mistake in it should not wait for an outage to end

    def is_outage(error: BaseException) -> bool:
        if isinstance(error, KafkaException | WarehouseError):
            service = "Kafka" if isinstance(error, KafkaException) else "ClickHouse"
            log.warning("waiting for %s: %s", service, error)
            return True
        return False

    retry = stamina.RetryingCaller(attempts=None if wait else 1, timeout=None, wait_initial=1, wait_max=10)
    retry(is_outage, _migrate, warehouse)
    if settings.kafka:
        retry(is_outage, KafkaAdmin(settings).create_missing_topics)


def _migrate(warehouse: Warehouse) -> None:
    try:
        migrate(warehouse)
    except (SetupError, StatementRefused) as error:
        raise ProcessError(f"ClickHouse refused to be set up: {error}") from error
    except WarehouseError as error:
        if warehouse.embedded:
            raise ProcessError(f"the embedded store did not open: {error}") from error
        raise
