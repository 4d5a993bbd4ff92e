"""The watch's dead letters: runs that it cannot evaluate, and messages that a destination rejects."""

import threading
from collections.abc import Iterable, Sequence

import msgspec

from runmeter_common.clock import utc_now
from runmeter_common.formatting import one_line
from runmeter_schemas.identity import content_number
from runmeter_schemas.masking import mask
from runmeter_warehouse import records
from runmeter_warehouse.connection import Row, Warehouse
from runmeter_warehouse.maintenance.dead_letters import WATCH_SOURCES
from runmeter_warehouse.tables import literal_lists, mutate
from runmeter_watch.queues import OutboxMessage, append, waiting

WATCH, _OUTBOX = WATCH_SOURCES  # WATCH is also the destination of a run that is to be evaluated
KEY_PREFIX = "set aside: "  # of the stored keys of the incidents that report dead letters
_RETRIES = "retries"  # the queue through which any process hands dead letters back to the watch


class DeadLetterGroup(msgspec.Struct):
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
        plural = "s" * (self.letters > 1)
        if self.destination == WATCH:
            what = f"{self.letters:,} run{plural} could not be judged"
        else:
            what = f"{self.destination} refused {self.letters:,} message{plural}"
        return f"{what} (see `runmeter dead-letters`): {one_line(self.cause, 300)}"


class DeadLetterQueue:
    """Stores the watch's dead letters, and takes back those to retry. Safe to share between threads."""

    def __init__(self, warehouse: Warehouse) -> None:
        self.warehouse = warehouse
        self.may_have_some = threading.Event()
        self.may_have_some.set()

    def add(self, message: OutboxMessage, cause: str) -> None:
        now = utc_now()
        payload = msgspec.json.encode(message).decode()
        letter = {
            # With the time, so that the tombstone of a retried letter spares any that its retry may leave.
            "id": content_number(payload, now.isoformat()),
            "origin": _origin(message),
            "reason": mask(cause[:2000].encode(errors="replace").decode()),
            "payload": payload,
            "source": WATCH if message.destination == WATCH else _OUTBOX,
            "received_at": now,
        }
        records.write(self.warehouse, "refusals", [letter])
        self.may_have_some.set()

    def remove_runs(self, run_ids: Iterable[str]) -> None:
        """Delete the dead letters of runs that have been evaluated after all."""
        for origins in literal_lists([_origin(OutboxMessage(run_id, WATCH)) for run_id in run_ids]):
            mutate(self.warehouse, "refusals", "DELETE", f"source = '{WATCH}' AND origin IN {origins}")

    def groups(self) -> dict[str, DeadLetterGroup]:
        """By incident key, without those dismissed since they last grew. With none, it costs no query."""
        if not self.may_have_some.is_set():
            return {}
        self.may_have_some.clear()
        groups = records.read(self.warehouse, DeadLetterGroup, "watch_dead_letters", prefix=KEY_PREFIX)
        if groups:
            self.may_have_some.set()
        return {KEY_PREFIX + group.destination: group for group in groups}

    def retries(self) -> dict[int, OutboxMessage]:
        """Some of what `retry` has handed back, by position. Call `commit_retries` afterwards."""
        queued = waiting(self.warehouse, _RETRIES, after=0)
        return {item.position: msgspec.json.decode(item.body, type=OutboxMessage) for item in queued}

    def commit_retries(self, positions: Iterable[int]) -> None:
        for some in literal_lists(list(positions)):
            mutate(self.warehouse, "outbox", "DELETE", f"destination = '{_RETRIES}' AND position IN {some}")


def retry(warehouse: Warehouse, letters: Sequence[Row]) -> dict[int, str]:
    """Hand dead letters of WATCH_SOURCES back to the watch, which makes new ones of whatever still fails.

    Returns the indexes of those that it cannot take, each with the reason. The caller tombstones the others.
    """
    messages, failed = [], {}
    for index, letter in enumerate(letters):
        try:
            message = msgspec.json.decode(letter["payload"], type=OutboxMessage)
            messages.append(OutboxMessage(message.run_id, _RETRIES, msgspec.json.encode(message).decode()))
        except ValueError as error:
            failed[index] = f"it is not a dead letter of the watch: {error}"
    append(warehouse, messages, after=0)
    return failed


def _origin(message: OutboxMessage) -> str:
    return f"{message.destination}, run {message.run_id}" if message.run_id else message.destination
