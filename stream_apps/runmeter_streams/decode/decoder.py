"""Payloads to checked and masked columns. What is wrong becomes a dead letter, and the rest carries on."""

from dataclasses import replace

import polars as pl

from runmeter_schemas.events import DeadLetter
from runmeter_schemas.limits import MAX_MESSAGE_BYTES
from runmeter_streams.decode.avro import READERS
from runmeter_streams.decode.batch import AS_ENUMS, Batch
from runmeter_streams.decode.columns import AvroColumns, JsonColumns, stack
from runmeter_streams.decode.fallback import parse
from runmeter_streams.decode.mask import mask_batch
from runmeter_streams.decode.raw_batch import NATIVE, RawBatch, arrivals, join
from runmeter_streams.decode.validate import EVENT_RULES, HEADER_RULES

_INPUT_BYTES, _DEAD_LETTER_BYTES = 70, 1000  # roughly what is kept of each, besides a payload


def decode(inputs: RawBatch) -> Batch:
    decoder = Decoder()
    decoder.add(inputs)
    return replace(decoder.finish(), inputs=inputs)


class Decoder:
    """Makes one batch of inputs that come a few at a time, and lets go of their payloads."""

    def __init__(self) -> None:
        self.taken: list[RawBatch] = []
        self.count = 0
        self.json = JsonColumns()
        self.avro = AvroColumns()
        self.dead_letter_bytes = 0
        self.dead_letters: list[tuple[int, DeadLetter]] = []
        self.rewritten: set[int] = set()

    @property
    def size(self) -> int:
        """In bytes of memory."""
        return self.json.size + self.avro.size + self.dead_letter_bytes + _INPUT_BYTES * self.count

    def add(self, inputs: RawBatch) -> None:
        first, prefixes = self.count, tuple(READERS)
        self.taken.append(replace(inputs, payloads=[], sources=[]))
        self.count += len(inputs)
        json, avro, others = [], {}, []
        for number, payload, source in zip(
            range(first, self.count), inputs.payloads, inputs.sources, strict=True
        ):
            if source != NATIVE or len(payload) > MAX_MESSAGE_BYTES:
                others.append(number)
            elif payload.startswith(prefixes):
                avro[number] = payload
            else:
                json.append((number, payload))
        others += self.json.add(json)
        for number in others:
            for letter in parse(inputs, number - first, self.json, number):
                self._refuse(number, letter)
        self.json.convert()
        self.rewritten.update(others)
        self._add_avro(avro)

    def finish(self) -> Batch:
        """Mask and check all that was added. Call it once."""
        self._add_avro({}, last=True)
        inputs = join(self.taken)
        parts = self.avro.parts
        headers, events = stack([self.json.columns(), *parts] if self.json.headers or not parts else parts)
        received_at = pl.Series(inputs.received_at, dtype=pl.Int64)[events["input"]]
        events = events.with_columns(*AS_ENUMS, received_at=received_at)
        batch = Batch(inputs, headers.rename({"id": "run_id"}), events, self.dead_letters, self.rewritten)
        mask_batch(batch)  # first, since a mask may be longer than its secret
        if HEADER_RULES.broken(batch.headers).any():
            batch.refuse_messages(HEADER_RULES.reason)
        batch.refuse_events(EVENT_RULES.broken(batch.events), EVENT_RULES.reason)
        return batch

    def _add_avro(self, payloads: dict[int, bytes], last: bool = False) -> None:
        if bad := self.avro.add(payloads, last=last):
            arrival = arrivals(self.taken)
            for number, problem, payload in bad:
                self._refuse(
                    number, DeadLetter(arrival(number).origin, f"malformed Avro: {problem}", payload)
                )

    def _refuse(self, number: int, letter: DeadLetter) -> None:
        self.dead_letters.append((number, letter))
        self.dead_letter_bytes += _DEAD_LETTER_BYTES + len(letter.payload)
