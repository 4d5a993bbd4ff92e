"""Hand messages to Kafka or the server, and return only once they are durably accepted.

A failure is an outage, which raises DeliveryError, or a refusal of one item, which never does.
"""

from runmeter_common import extras
from runmeter_common.senders.base import DeliveryError, KeyedMessage, Reason, Sender
from runmeter_common.senders.http import HttpSender
from runmeter_common.senders.kafka import KafkaSender, kafka_client
from runmeter_common.settings import Settings

__all__ = [
    "DeliveryError",
    "HttpSender",
    "KafkaSender",
    "KeyedMessage",
    "Reason",
    "Sender",
    "connect",
    "kafka_client",
]


def connect(settings: Settings, timeout: float = 30, idempotent: bool = True) -> Sender:
    """A sender for these settings. Raises SettingError, for a missing extra too.

    One that often disconnects should not be `idempotent`: brokers remember each producer for a day.
    """
    extras.require_for(settings)
    return KafkaSender(settings, timeout, idempotent) if settings.kafka else HttpSender(settings, timeout)
