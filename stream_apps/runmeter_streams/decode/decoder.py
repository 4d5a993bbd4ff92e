"""Payloads to checked and masked columns. Whatever is wrong becomes a refusal, and the rest carries on."""

from dataclasses import replace
from functools import cached_property

import polars as pl

from runmeter_schemas.events import DeadLetter
from runmeter_schemas.limits import MAX_MESSAGE_BYTES
from runmeter_streams.batch import AS_ENUMS, Batch
from runmeter_streams.decode.avro import READERS, AvroReader
from runmeter_streams.decode.columns import HEADER_BYTES, Columns, JsonColumns, from_avro, stack
from runmeter_streams.decode.fallback import parse
from runmeter_streams.decode.mask import mask_batch
from runmeter_streams.decode.raw_batch import NATIVE, RawBatch, arrivals, join
from runmeter_streams.decode.validate import EVENT_RULES, HEADER_RULES

_AVRO_BYTES_AT_ONCE = 2**20
_INPUT_BYTES, _DEAD_LETTER_BYTES = 70, 1000  # roughly what is kept of each, besides a payload


def decode(inputs: RawBatch) -> Batch:
    decoder = Decoder()
    decoder.add(inputs)
    return replace(decoder.batch, inputs=inputs)


class Decoder:
    """Makes one batch of inputs that come a few at a time, and lets go of their payloads."""

    def __init__(self) -> None:
        self.taken: list[RawBatch] = []
        self.count = 0
        self.json = JsonColumns()
        self.avro: list[Columns] = []
        self.unread_avro: dict[int, bytes] = {}
        self.unread_bytes = self.avro_bytes = self.refused_bytes = 0
        self.refusals: list[tuple[int, DeadLetter]] = []
        self.rewritten: set[int] = set()

    @property
    def size(self) -> int:
        """In bytes of memory."""
        return self.json.size + self.avro_bytes + self.refused_bytes + _INPUT_BYTES * self.count

    def add(self, inputs: RawBatch) -> None:
        first, prefixes = self.count, tuple(READERS)
        self.taken.append(replace(inputs, payloads=[], sources=[]))
        self.count += len(inputs)
        json, others = [], []
        for number, payload, source in zip(
            range(first, self.count), inputs.payloads, inputs.sources, strict=True
        ):
            if source != NATIVE or len(payload) > MAX_MESSAGE_BYTES:
                others.append(number)
            elif payload.startswith(prefixes):
                self.unread_avro[number] = payload
                self.unread_bytes += len(payload)
            else:
                json.append((number, payload))
        others += self.json.add(json)
        for number in others:
            for refusal in parse(inputs, number - first, self.json, number):
                self._refuse(number, refusal)
        self.json.convert()
        self.rewritten.update(others)
        if self.unread_bytes >= _AVRO_BYTES_AT_ONCE:
            self._read_avro()

    @cached_property
    def batch(self) -> Batch:
        """Add nothing after asking for this."""
        if self.unread_avro:
            self._read_avro()
        inputs = join(self.taken)
        has_json = self.json.headers or not self.avro
        headers, events = stack([self.json.columns(), *self.avro] if has_json else self.avro)
        del self.json, self.avro  # or the batch would be held twice
        received_at = pl.Series(inputs.received_at, dtype=pl.Int64)[events["input"]]
        events = events.with_columns(*AS_ENUMS, received_at=received_at)
        batch = Batch(inputs, headers.rename({"id": "run_id"}), events, self.refusals, self.rewritten)
        mask_batch(batch)  # first, since a mask may be longer than its secret
        if HEADER_RULES.broken(batch.headers).any():
            batch.refuse_messages(HEADER_RULES.reason)
        batch.refuse_events(EVENT_RULES.broken(batch.events), EVENT_RULES.reason)
        return batch

    def _read_avro(self) -> None:
        for prefix, reader in READERS.items():
            if numbers := [number for number, one in self.unread_avro.items() if one.startswith(prefix)]:
                self._read_version(reader, numbers)
        self.unread_avro, self.unread_bytes = {}, 0

    def _read_version(self, reader: AvroReader, numbers: list[int]) -> None:
        payloads = [self.unread_avro[number] for number in numbers]
        messages, problems = reader.read(payloads)
        arrival = arrivals(self.taken)
        for position, problem in sorted(problems.items(), reverse=True):
            number = numbers.pop(position)
            self._refuse(
                number, DeadLetter(arrival(number).origin, f"malformed Avro: {problem}", payloads[position])
            )
        if numbers:
            self.avro.append(columns := from_avro(messages, numbers))
            self.avro_bytes += messages["events"].nbytes + HEADER_BYTES * columns.headers.height
            self.avro_bytes += int(columns.headers.estimated_size())

    def _refuse(self, number: int, refusal: DeadLetter) -> None:
        self.refusals.append((number, refusal))
        self.refused_bytes += _DEAD_LETTER_BYTES + len(refusal.payload)
