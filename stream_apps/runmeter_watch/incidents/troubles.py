"""Incidents about runmeter itself, each of which lasts for as long as its trouble does."""

from collections.abc import Mapping
from datetime import datetime

from runmeter_watch.config import Config
from runmeter_watch.dead_letters import KEY_PREFIX, Pile
from runmeter_watch.delivery.worker import DeliveryWorker
from runmeter_watch.incidents.incident import LAG
from runmeter_watch.incidents.tracker import Incidents


def note_lag(incidents: Incidents, through: datetime, config: Config) -> None:
    behind = incidents.now - through > config.lag_limit
    since = config.time_text(through)
    summary = (
        f"a worker, the server or Kafka was down or is behind, so silence since {since} is not yet judged"
    )
    if not behind or not (LAG in incidents.open and incidents.open[LAG].causes):
        incidents.set_condition(LAG, LAG, summary if behind else None)


def note_deliveries(incidents: Incidents, couriers: Mapping[str, DeliveryWorker]) -> None:
    for name, courier in couriers.items():
        if (trouble := courier.trouble()) or courier.proven:
            incidents.set_condition("delivery", name, trouble and f"{name} {trouble}")
    for key, one in list(incidents.open.items()):
        if one.kind == "delivery" and key not in couriers and not key.startswith(KEY_PREFIX):
            incidents.set_condition("delivery", key, None)


def note_dead_letters(incidents: Incidents, piles: Mapping[str, Pile]) -> None:
    for key, pile in piles.items():
        incidents.set_condition(pile.kind, key, pile.summary, pile.run_id)
    for key, one in list(incidents.open.items()):
        if key.startswith(KEY_PREFIX) and key not in piles:
            incidents.set_condition(one.kind, key, None)
