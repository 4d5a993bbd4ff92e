from collections.abc import Callable, Sequence
from dataclasses import dataclass

from runmeter.settings import Settings
from runmeter_schemas.arrival import Arrival
from runmeter_schemas.events import Refusal

BATCH_BYTES = 8 * 2**20  # memory is bounded by this, however long the backlog
NATIVE = "events"  # the source of runmeter's own messages and flat events
REFUSED = "refused"  # the source of refusals that were made elsewhere


@dataclass
class Inputs:
    """Payloads as they arrived, in parallel lists: an object for each would cost more than decoding it."""

    payloads: Sequence[bytes]
    sources: Sequence[str]
    received_at: Sequence[int]
    arrival: Callable[[int], Arrival]  # asked only for the few that need it

    def refusal(self, index: int, reason: str) -> Refusal:
        return Refusal(self.arrival(index).origin, reason, self.payloads[index], self.sources[index])


def configured_timezone(settings: Settings, source: str) -> str | None:
    return settings.get(f"TIMEZONE_{source.upper()}") or settings.get("TIMEZONE")
