"""A summary as events: one a record, or several for a record too large for one."""

from collections.abc import Mapping

from runmeter._process import job_secrets
from runmeter._recording.emitter import Emitter, boundary, now
from runmeter._recording.failures import headline
from runmeter._recording.values import as_name, records, to_json
from runmeter_common.diagnostics import let_through
from runmeter_schemas.events import Event
from runmeter_schemas.fitting import record_pieces
from runmeter_schemas.limits import MAX_TEXT_BYTES
from runmeter_schemas.masking import mask_record

UNNAMED_OBJECT = "result"
_OBJECTS_IN_OUTLINE = 10


class Summary:
    """Emits the records of one summary. It reads iterators to their end whether or not it records."""

    def __init__(self, emitter: Emitter, step: str) -> None:
        self.emitter = emitter
        self._step, self._ts = step, now()
        self._counts: dict[str, int] = {}

    @boundary("a summary")
    def add(self, result: object) -> None:
        named = result if isinstance(result, Mapping) else {} if result is None else {UNNAMED_OBJECT: result}
        for name, rows in [*named.items()]:
            self._add_object(as_name(name), rows)

    def outline(self) -> str | None:
        """The objects and their sizes. It holds nothing of a record, which erasing would have to find."""
        sizes = [f"{label}: {count:,} record{'s' * (count != 1)}" for label, count in self._counts.items()]
        if len(sizes) > _OBJECTS_IN_OUTLINE:
            sizes[_OBJECTS_IN_OUTLINE:] = [f"and {len(sizes) - _OBJECTS_IN_OUTLINE:,} more"]
        return ", ".join(sizes) or None

    def _add_object(self, label: str, rows: object) -> None:
        count, spool = 0, self.emitter.spool
        try:
            for record in records(rows):
                count += 1
                try:
                    if spool:
                        self._add_record(label, record)
                except Exception as error:
                    self.emitter.set_aside(f"a record of summary {label}", error)
        except Exception as error:  # of the job's own iterator, so its log is the place for it
            let_through(error)
            warning = f"summary {label} is incomplete: {headline(error)}"
            self.emitter.emit(Event(0, self._ts, "log", step=self._step, level="warning", message=warning))
        self._counts[label] = self._counts.get(label, 0) + count

    def _add_record(self, label: str, record: object) -> None:
        data = to_json(record._asdict() if hasattr(record, "_asdict") else record)
        if len(data) <= MAX_TEXT_BYTES:
            self.emitter.emit(Event(0, self._ts, "summary", step=self._step, label=label, data=data))
            return
        pieces = record_pieces(mask_record(job_secrets.hidden_in_json(data), label))
        part = next(self.emitter.parts)
        for piece in pieces:
            event = Event(0, self._ts, "summary", step=self._step, label=label, part=part, data=piece)
            event.count = len(pieces)
            self.emitter.emit(event)
