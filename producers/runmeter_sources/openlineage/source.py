"""How OpenLineage's events are recognised."""

from runmeter_sources.openlineage.events import EVENT_TYPES, OpenLineageEvents
from runmeter_sources.parsing.source import RowKind, Source

OPENLINEAGE = Source(
    "openlineage",
    "OpenLineage",
    "events as JSON or JSON Lines",
    row_kinds=tuple(RowKind(("eventTime", subject), OpenLineageEvents) for subject in ("job", "dataset")),
    orders_per_microsecond=len(EVENT_TYPES),
)
