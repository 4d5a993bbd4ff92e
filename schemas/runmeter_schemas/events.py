"""The event model. `message.avsc` is the same model in Avro; docs/events.md describes every field."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Long = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
Kind = Literal[
    "run_start", "run_end", "step_start", "step_end", "meter", "log", "summary", "journal", "heartbeat"
]
Outcome = Literal["success", "failure", "stopped", "reused"]
Level = Literal["trace", "debug", "detailed", "info", "minimal", "warning", "error", "critical"]

TIMEZONE_CLASH = "timezone_clash"  # rows of a run that was stored with another time zone


class RunHeader(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """What is known of a run. Messages of one run may each know a different share of it."""

    id: str
    job: str | None = None
    project: str | None = None
    context: str | None = None
    source: str | None = None
    source_id: str | None = None
    parent_id: str | None = None
    parent_step: str | None = None
    root_id: str | None = None
    # For tools whose children cannot work out their parent's run id: they name an alias,
    # which a run or one of its steps declares, before or after them.
    alias: str | None = None
    parent_alias: str | None = None
    root_alias: str | None = None
    replay_of: str | None = None
    host: str | None = None
    user: str | None = None
    pid: Long | None = None
    version: str | None = None
    timezone: str | None = None  # the zone assumed for times that the tool wrote with no offset
    heartbeat_s: Long | None = None
    details: str | None = None  # JSON object: the tool's other facts about the run


class Event(Struct, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """One fact about a run, identified by (run id, emitter, seq)."""

    seq: Long
    ts: Long  # microseconds since 1970, UTC
    kind: Kind
    step: str = ""  # names from the outermost step inward, joined by "/"; empty for the run itself
    level: Level | None = None
    message: str | None = None
    part: Long = 0  # which execution of a step, counter of a meter, split record or journal entry
    status: Outcome | None = None
    duration_us: Long | None = None
    label: str | None = None  # of a meter, log channel, summary object or journal entry type
    count: Long | None = None  # a meter part's running total, or the pieces of a split record
    reference: str | None = None  # label of the meter that this one is a share of
    reference_count: Long | None = None
    bands: str | None = None  # JSON object: {"name": [low, high], ...}
    code: Long | None = None
    data: str | None = None  # JSON text: parameters, a record, an exception, a tool's own columns
    alias: str | None = None  # on a step: what its child runs give as `parent_alias`
    order: Long | None = None  # the greater supersedes, where seq does not say which came later
    sent: Long | None = None  # on an emitter's last event: how many it numbered, this one included
    dropped: Long | None = None  # how many of those it has had to drop so far


class Message(Struct, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """Some events of one emitter of one run."""

    run: RunHeader
    events: list[Event]
    emitter: Long = 0  # a random number per process; 0 where seq is a hash of the event's content


class DeadLetter(Struct, frozen=True):
    """Input that could not be used, on its way to `dead_letters`."""

    origin: str
    reason: str
    payload: bytes
    source: str = "events"  # which reader refused it
    code: str | None = None  # for programs, such as TIMEZONE_CLASH; `reason` is for people
    arrival_key: str | None = None  # of the Arrival that was refused, which a retry repeats
    position: Long | None = None  # of that Arrival
