"""Payloads to checked columns. Whatever is wrong becomes a refusal, and the rest carries on."""

from dataclasses import replace

import polars as pl

from runmeter_schemas.codec import avro_prefix
from runmeter_schemas.events import Refusal
from runmeter_schemas.limits import MAX_MESSAGE_BYTES
from runmeter_streams.avro_batches import read_avro
from runmeter_streams.batch import AS_ENUMS, Batch
from runmeter_streams.columns import Columns, JsonColumns, from_avro, stack
from runmeter_streams.inputs import NATIVE, Inputs, join
from runmeter_streams.parse import parse
from runmeter_streams.rules import EVENT_RULES, HEADER_RULES

_AVRO_BYTES_AT_ONCE = 2 * 2**20
# What each takes in memory besides its text, roughly.
_INPUT_BYTES, _HEADER_BYTES, _EVENT_BYTES = 50, 500, 150


def decode(inputs: Inputs) -> Batch:
    decoder = Decoder()
    decoder.add(inputs)
    return replace(decoder.finish(), inputs=inputs)


class Decoder:
    """Makes one batch of inputs that come a few at a time, and lets go of their payloads."""

    def __init__(self) -> None:
        self.taken: list[Inputs] = []
        self.count = 0
        self.json = JsonColumns()
        self.avro: list[Columns] = []
        self.unread_avro: dict[int, bytes] = {}
        self.bad_avro: list[tuple[int, str, bytes]] = []
        self.unread_bytes = self.payload_bytes = 0
        self.refusals: list[tuple[int, Refusal]] = []
        self.rewritten: set[int] = set()

    @property
    def size(self) -> int:
        """In bytes of memory."""
        headers = len(self.json.headers) + sum(part.headers.height for part in self.avro)
        events = self.json.event_count + sum(part.events.height for part in self.avro)
        return (
            self.payload_bytes + _INPUT_BYTES * self.count + _HEADER_BYTES * headers + _EVENT_BYTES * events
        )

    def add(self, inputs: Inputs) -> None:
        first, prefix = self.count, avro_prefix()
        self.taken.append(replace(inputs, payloads=[], sources=[]))
        self.count += len(inputs)
        self.payload_bytes += sum(map(len, inputs.payloads))
        json, others = [], []
        for number, (payload, source) in enumerate(zip(inputs.payloads, inputs.sources, strict=True), first):
            if source != NATIVE or len(payload) > MAX_MESSAGE_BYTES:
                others.append(number)
            elif payload.startswith(prefix):
                self.unread_avro[number] = payload
                self.unread_bytes += len(payload)
            else:
                json.append((number, payload))
        others += self.json.add(json)
        for number in others:
            self.refusals += [(number, one) for one in parse(inputs, number - first, self.json, number)]
        self.rewritten.update(others)
        if self.unread_bytes >= _AVRO_BYTES_AT_ONCE:
            self._read_avro()

    def finish(self) -> Batch:
        if self.unread_avro:
            self._read_avro()
        inputs = join(self.taken)
        for number, problem, payload in self.bad_avro:
            self.refusals.append(
                (number, Refusal(inputs.arrival(number).origin, f"malformed Avro: {problem}", payload))
            )
        has_json = self.json.headers or not self.avro
        headers, events = stack([self.json.columns(), *self.avro] if has_json else self.avro)
        received_at = pl.Series(inputs.received_at, dtype=pl.Int64)[events["input"]]
        events = events.with_columns(*AS_ENUMS, received_at=received_at)
        batch = Batch(inputs, headers.rename({"id": "run_id"}), events, self.refusals, self.rewritten)
        batch.refuse_events(events.select(EVENT_RULES.broken).to_series(), EVENT_RULES.reason)
        batch.refuse_messages(HEADER_RULES.reason)
        return batch

    def _read_avro(self) -> None:
        numbers, payloads = list(self.unread_avro), list(self.unread_avro.values())
        messages, problems = read_avro(payloads)
        for position, problem in sorted(problems.items(), reverse=True):
            self.bad_avro.append((numbers.pop(position), problem, payloads[position]))
        if numbers:
            self.avro.append(from_avro(messages, numbers))
        self.unread_avro, self.unread_bytes = {}, 0
