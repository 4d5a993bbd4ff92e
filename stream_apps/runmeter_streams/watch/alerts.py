"""What people are told, and when."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

import msgspec

from runmeter_streams.watch.findings import one_line
from runmeter_streams.watch.incidents import Incident, Incidents
from runmeter_streams.watch.notices import FORMAT_VERSION, run_link

# Time for the rest of a tree, or the rest of an import, to arrive. A destination may only have blinked.
HOLD = timedelta(seconds=5)
HOLDS = {"delivery": timedelta(minutes=5), "lag": timedelta(0)}
DIGEST_ABOVE = 5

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
}


class Alert(msgspec.Struct):
    version: int
    title: str
    text: str
    link: str
    good_news: bool


def announcement_times(incidents: Incidents) -> Iterator[tuple[datetime, Incident]]:
    for incident in incidents.open.values():
        if not incident.announced:
            yield incident.opened_at + HOLDS.get(incident.kind, HOLD), incident


def to_announce(incidents: Incidents) -> Iterator[Incident]:
    """Those that have lasted, and the ends of those that were announced."""
    yield from (
        one for one in incidents.changed if one.announced and one.resolution in ("recovered", "withdrawn")
    )
    yield from (incident for time, incident in announcement_times(incidents) if time <= incidents.now)


def alert_for(incident: Incident, url: str) -> Alert:
    name = "/".join(filter(None, (incident.project, incident.job or "an unnamed job")))
    name += f" ({incident.context})" if incident.context else ""
    headline = _HEADLINES[incident.kind].format(one_line(name, 120))
    prefix = {"recovered": "Resolved: ", "withdrawn": "Corrected by late events: "}.get(
        incident.resolution or "", ""
    )
    times = f", {incident.occurrences} times" if incident.occurrences > 1 else ""
    return Alert(
        FORMAT_VERSION,
        prefix + headline,
        f"{'It was: ' if prefix else ''}{incident.summary} (incident {incident.id}{times})",
        run_link(url, incident.run_id) if incident.run_id else f"{url}/",
        good_news=bool(prefix),
    )


def digest(alerts: Sequence[Alert]) -> tuple[str, str]:
    """The title and text of one message, so that a bad night does not send hundreds."""
    if len(alerts) == 1:
        return alerts[0].title, f"{alerts[0].text}\n{alerts[0].link}"
    resolved = sum(alert.good_news for alert in alerts)
    counts = {"opened": len(alerts) - resolved, "resolved": resolved}
    title = "runmeter: " + ", ".join(f"{count} incidents {what}" for what, count in counts.items() if count)
    return title, "\n\n".join(f"{alert.title}\n{alert.text}\n{alert.link}" for alert in alerts)
