"""The watch's dead letters: runs that it cannot judge, and what a destination refuses."""

import threading
from collections.abc import Iterable, Sequence

import msgspec

from runmeter_common.clock import utc_now
from runmeter_schemas.identity import content_number
from runmeter_schemas.masking import mask
from runmeter_warehouse import records
from runmeter_warehouse.connection import Row, Warehouse
from runmeter_warehouse.tables import literal_lists, mutate
from runmeter_watch.delivery.queues import Entry, Item, append, waiting
from runmeter_watch.incidents.findings import one_line

WATCH = "watch"  # the destination of a run that is to be judged
SOURCES = (WATCH, "outbox")
KEY_PREFIX = "set aside: "  # of the incidents that report dead letters
_RETRIES = "retries"  # the queue through which any process hands dead letters back to the watch


class Pile(msgspec.Struct):
    """The dead letters of one destination, or of the watch itself."""

    destination: str
    letters: int
    run_id: str | None  # of the latest, as is the cause
    cause: str

    @property
    def kind(self) -> str:
        return "unjudged" if self.destination == WATCH else "delivery"

    @property
    def summary(self) -> str:
        some = (
            f"{self.letters:,} {'run' if self.destination == WATCH else 'message'}{'s' * (self.letters > 1)}"
        )
        what = (
            f"{some} could not be judged"
            if self.destination == WATCH
            else f"{self.destination} refused {some}"
        )
        return f"{what} (see `runmeter dead-letters`): {one_line(self.cause, 300)}"


class SetAside:
    """Safe to share between threads."""

    def __init__(self, warehouse: Warehouse) -> None:
        self.warehouse = warehouse
        self.may_have_some = threading.Event()
        self.may_have_some.set()

    def keep(self, entry: Entry, cause: str) -> None:
        now = utc_now()
        payload = msgspec.json.encode(entry).decode()
        letter = {
            # With the time, so that burying a retried letter spares the one that its retry may leave.
            "id": content_number(payload, now.isoformat()),
            "origin": _origin(entry),
            "reason": mask(cause[:2000].encode(errors="replace").decode()),
            "payload": payload,
            "source": SOURCES[entry.destination != WATCH],
            "received_at": now,
        }
        records.write(self.warehouse, "refusals", [letter])
        self.may_have_some.set()

    def release(self, run_ids: Iterable[str]) -> None:
        """These runs have been judged after all."""
        for origins in literal_lists([_origin(Entry(run_id, WATCH)) for run_id in run_ids]):
            mutate(self.warehouse, "refusals", "DELETE", f"source = '{WATCH}' AND origin IN {origins}")

    def piles(self) -> dict[str, Pile]:
        """By incident key, without those dismissed since they last grew. With none, it costs no query."""
        if not self.may_have_some.is_set():
            return {}
        self.may_have_some.clear()
        piles = records.read(self.warehouse, Pile, "watch_dead_letters", prefix=KEY_PREFIX)
        if piles:
            self.may_have_some.set()
        return {KEY_PREFIX + pile.destination: pile for pile in piles}

    def retries(self) -> dict[int, Entry]:
        """Some of what `retry` has handed back, by position. Call `retried` once they are dealt with."""
        items: list[Item] = waiting(self.warehouse, _RETRIES, after=0)
        return {item.position: msgspec.json.decode(item.body, type=Entry) for item in items}

    def retried(self, positions: Iterable[int]) -> None:
        for some in literal_lists(list(positions)):
            mutate(self.warehouse, "outbox", "DELETE", f"destination = '{_RETRIES}' AND position IN {some}")


def retry(warehouse: Warehouse, letters: Sequence[Row]) -> dict[int, str]:
    """Hand dead letters of SOURCES back to the watch, which sets aside again whatever still fails.

    Returns the indexes of those that it cannot take, each with the reason. Bury the others.
    """
    entries, failed = [], {}
    for index, letter in enumerate(letters):
        try:
            entry = msgspec.json.decode(letter["payload"], type=Entry)
            entries.append(Entry(entry.run_id, _RETRIES, msgspec.json.encode(entry).decode()))
        except ValueError as error:
            failed[index] = f"the watch did not set this aside: {error}"
    append(warehouse, entries, after=0)
    return failed


def _origin(entry: Entry) -> str:
    return f"{entry.destination}, run {entry.run_id}" if entry.run_id else entry.destination
