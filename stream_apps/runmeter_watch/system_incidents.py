"""Incidents about runmeter itself, each of which is open for as long as its condition holds."""

from collections.abc import Mapping
from datetime import datetime

from runmeter_watch.config import Config
from runmeter_watch.dead_letters import DeadLetterGroup
from runmeter_watch.delivery.worker import DeliveryWorker
from runmeter_watch.incidents.incident import LAG
from runmeter_watch.incidents.tracker import IncidentTracker


def note_lag(incidents: IncidentTracker, watermark: datetime, config: Config) -> None:
    if incidents.now - watermark <= config.lag_limit:
        incidents.set_condition(LAG, LAG, None)
    elif not (LAG in incidents.open and incidents.open[LAG].causes):
        since = config.time_text(watermark)
        cause = "a worker, the server or Kafka was down or is behind"
        incidents.set_condition(LAG, LAG, f"{cause}, so silence since {since} is not yet judged")


def note_deliveries(
    incidents: IncidentTracker, workers: Mapping[str, DeliveryWorker], groups: Mapping[str, DeadLetterGroup]
) -> None:
    """Report failing destinations and dead letters, and resolve the incidents of those that are gone."""
    for name, worker in workers.items():
        if (problem := worker.problem()) or worker.has_attempted:
            incidents.set_condition("delivery", name, problem and f"{name} {problem}")
    for key, group in groups.items():
        incidents.set_condition(group.kind, key, group.summary, group.run_id)
    for key, incident in list(incidents.open.items()):
        if incident.kind in ("delivery", "unjudged") and key not in workers and key not in groups:
            incidents.set_condition(incident.kind, key, None)
