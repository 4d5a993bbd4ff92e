"""Give dead letters another try, or let them go. Either way a replayed topic does not bring them back."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from runmeter_schemas.arrival import Arrival
from runmeter_schemas.codec import encode
from runmeter_schemas.events import Message
from runmeter_schemas.masking import mask
from runmeter_sources.parsing.zones import configured_timezone
from runmeter_sources.registry import SOURCES
from runmeter_sources.zone_clash import in_zone
from runmeter_streams.decode.builder import decode_apart
from runmeter_streams.decode.confluent import RegistryDecoder
from runmeter_streams.decode.raw_batch import NATIVE, RawBatch
from runmeter_streams.write.erasure import apply_tombstones
from runmeter_streams.write.store import store
from runmeter_warehouse.connection import Row, Warehouse
from runmeter_warehouse.maintenance.dead_letters import WATCH_SOURCES, read_dead_letters
from runmeter_warehouse.maintenance.tombstones import write_tombstones
from runmeter_watch import dead_letters


def retry(
    warehouse: Warehouse,
    ids: Sequence[int] | None,
    timezone: str | None,
    on_stored: Callable[[int], None] = lambda events: None,
) -> dict[str, Any]:
    """A dead letter goes once all of it is stored. Returns how many went, and why the others stay."""
    registry_decoder = RegistryDecoder(warehouse.settings)
    stored = 0
    reasons: Counter[str] = Counter()
    for share in read_dead_letters(warehouse, ids):
        of_the_watch = [letter for letter in share if letter["source"] in WATCH_SOURCES]
        letters = [letter for letter in share if letter["source"] not in WATCH_SOURCES]
        failed = {
            len(letters) + index: why for index, why in dead_letters.retry(warehouse, of_the_watch).items()
        }
        for batch in decode_apart(registry_decoder.decode_framed(_inputs(warehouse, letters, timezone))):
            store(batch, warehouse, on_stored, keep_dead_letters=False)
            failed |= {index: letter.reason for index, letter in batch.dead_letters}
        letters += of_the_watch
        done = [{"number": letter["id"]} for index, letter in enumerate(letters) if index not in failed]
        write_tombstones(warehouse, "refusal", done)
        stored += len(done)
        reasons.update(mask(reason)[:2000] for reason in failed.values())
    apply_tombstones(warehouse)
    return {"stored": stored, "refused": reasons.total(), "reasons": dict(reasons.most_common(10))}


def discard(warehouse: Warehouse, ids: Sequence[int] | None) -> int:
    keys = [{"number": letter["id"]} for letters in read_dead_letters(warehouse, ids) for letter in letters]
    write_tombstones(warehouse, "refusal", keys)
    apply_tombstones(warehouse)
    return len(keys)


def _inputs(warehouse: Warehouse, letters: list[Row], timezone: str | None) -> RawBatch:
    def arrival(index: int) -> Arrival:
        """As it first came, so that a retry gives the same events as a replay or a later import."""
        letter = letters[index]
        key = letter["arrival_key"]
        if not key and letter["source"] not in SOURCES:  # only a tool's rows are known by their content
            key = f"{letter['origin']}, {letter['received_at']}"
        zone = timezone or configured_timezone(warehouse.settings, letter["source"])
        return Arrival(letter["origin"], key, letter["received_at"], zone, letter["position"])

    def payload(letter: Row) -> bytes:
        """One that was refused for its time zone is a message, whose times have already been read."""
        if timezone and letter["source"] == NATIVE:
            with suppress(msgspec.DecodeError):
                return encode(in_zone(msgspec.json.decode(letter["payload"], type=Message), timezone))
        return bytes(letter["payload"])

    # Received now, so that an earlier `import --replace` of its run does not count against it.
    times = [time.time_ns() // 1000] * len(letters)
    return RawBatch(list(map(payload, letters)), [letter["source"] for letter in letters], times, arrival)
