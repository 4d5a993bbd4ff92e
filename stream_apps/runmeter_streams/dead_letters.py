"""Give dead letters another try, or let them go. Either way a replayed topic does not bring them back."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from runmeter_schemas.arrival import Arrival
from runmeter_schemas.masking import mask
from runmeter_sources.zones import configured_timezone
from runmeter_streams.admit import refuse_other_timezones
from runmeter_streams.decode import decode
from runmeter_streams.erasure import sweep
from runmeter_streams.framing import Unframer
from runmeter_streams.inputs import Inputs
from runmeter_streams.store import store
from runmeter_warehouse.connection import Row, Warehouse
from runmeter_warehouse.erase import bury
from runmeter_warehouse.refusals import read_refusals


def retry(warehouse: Warehouse, ids: Sequence[int] | None, timezone: str | None) -> dict[str, Any]:
    """A dead letter goes once all of it is stored. Returns how many went, and why the others stay."""
    unframer = Unframer(warehouse.settings)
    stored = 0
    reasons: Counter[str] = Counter()
    for letters in read_refusals(warehouse, ids):
        batch = decode(unframer.unframe(_inputs(warehouse, letters, timezone)))
        refuse_other_timezones(batch, warehouse)
        failed = {index: refusal.reason for index, refusal in batch.refusals}
        batch.refusals = []
        store(batch, warehouse)
        done = [{"number": letter["id"]} for index, letter in enumerate(letters) if index not in failed]
        bury(warehouse, "refusal", done)
        stored += len(done)
        reasons.update(mask(reason[:2000]) for reason in failed.values())
    sweep(warehouse)
    return {"stored": stored, "refused": reasons.total(), "reasons": dict(reasons.most_common(10))}


def discard(warehouse: Warehouse, ids: Sequence[int] | None) -> int:
    keys = [{"number": letter["id"]} for letters in read_refusals(warehouse, ids) for letter in letters]
    bury(warehouse, "refusal", keys)
    sweep(warehouse)
    return len(keys)


def _inputs(warehouse: Warehouse, letters: list[Row], timezone: str | None) -> Inputs:
    def arrival(index: int) -> Arrival:
        """As a worker would see it, so that a retry and a replay give the same events."""
        letter = letters[index]
        place = re.search(r", (?:offset|item) (\d+)", letter["origin"])
        return Arrival(
            letter["origin"],
            f"{letter['origin']}, {letter['received_at']}",
            letter["received_at"],
            timezone or configured_timezone(warehouse.settings, letter["source"]),
            int(place[1]) if place else 0,
        )

    payloads, sources, times = (
        [one[name] for one in letters] for name in ("payload", "source", "received_at")
    )
    return Inputs(payloads, sources, times, arrival)
