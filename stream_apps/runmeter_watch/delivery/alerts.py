"""What people are told, and when."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

import msgspec

from runmeter_common.formatting import one_line
from runmeter_watch.delivery.notices import FORMAT_VERSION, run_link
from runmeter_watch.incidents.incident import Incident
from runmeter_watch.incidents.tracker import IncidentTracker

# Time for the rest of a tree, or the rest of an import, to arrive. A destination may only have blinked.
HOLD = timedelta(seconds=5)
HOLDS = {"delivery": timedelta(minutes=5), "lag": timedelta(0)}

_HEADLINES = {
    "failed": "{} failed",
    "lost": "{} is lost",
    "stopped": "{} was stopped",
    "missed": "{} did not start",
    "overtime": "{} is over its time limit",
    "band": "{} has a meter in an alerting band",
    "balance": "{} does not balance",
    "anomaly": "{} is unlike its history",
    "lag": "runmeter fell behind",
    "delivery": "runmeter cannot deliver",
    "unjudged": "runmeter cannot judge a run",
}
_ENDINGS = {"recovered": "Resolved: ", "withdrawn": "Corrected by late events: ", "merged": "Replaced: "}


class Alert(msgspec.Struct):
    version: int
    title: str
    text: str
    link: str
    is_resolution: bool = msgspec.field(name="good_news")
    incidents: list[str] = []  # its own id, then those of the incidents that were merged into it

    @property
    def incident_ids(self) -> list[str]:
        """`incidents`, or the one that the text names in an alert that 0.1.0 queued."""
        return self.incidents or re.findall(r"\(incident (\w+)", self.text)[-1:]


def announcement_times(incidents: IncidentTracker) -> Iterator[tuple[datetime, Incident]]:
    for incident in incidents.open.values():
        if not incident.announced:
            yield incident.opened_at + HOLDS.get(incident.kind, HOLD), incident


def to_announce(incidents: IncidentTracker) -> Iterator[Incident]:
    """Those that have lasted, and the ends of those that were announced."""
    yield from (incident for incident in incidents.changed if incident.announced and incident.resolution)
    yield from (incident for time, incident in announcement_times(incidents) if time <= incidents.now)


def alert_for(incident: Incident, url: str) -> Alert:
    name = "/".join(filter(None, (incident.project, incident.job or "an unnamed job")))
    name += f" ({incident.context})" if incident.context else ""
    headline = _HEADLINES[incident.kind].format(one_line(name, 120))
    prefix = _ENDINGS.get(incident.resolution or "", "")
    times = f", {incident.occurrences} times" if incident.occurrences > 1 else ""
    return Alert(
        FORMAT_VERSION,
        prefix + headline,
        f"{'It was: ' if prefix else ''}{incident.summary} (incident {incident.id}{times})",
        run_link(url, incident.run_id) if incident.run_id else f"{url}/",
        is_resolution=bool(prefix),
        incidents=[incident.id, *incident.merged_ids],
    )


def digest(alerts: Sequence[Alert]) -> tuple[str, str]:
    """The title and text of one message, so that a bad night does not send hundreds."""
    resolved = sum(alert.is_resolution for alert in alerts)
    counts = {"opened": len(alerts) - resolved, "resolved": resolved}
    title = "runmeter: " + ", ".join(f"{count} incidents {what}" for what, count in counts.items() if count)
    return title, "\n\n".join(f"{alert.title}\n{alert.text}\n{alert.link}" for alert in alerts)
