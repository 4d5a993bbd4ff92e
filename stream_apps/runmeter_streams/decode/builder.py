"""Inputs to batches, whatever decoding raises. The input that it raises for becomes a dead letter."""

from contextlib import suppress
from dataclasses import replace

from polars import col

from runmeter_streams.decode.batch import Batch
from runmeter_streams.decode.decoder import Decoder, decode
from runmeter_streams.decode.raw_batch import RawBatch, join
from runmeter_warehouse.containment import cause_of, isolate


class BatchBuilder:
    """Decodes inputs as they come, and keeps their payloads in case that fails."""

    def __init__(self) -> None:
        self.taken: list[RawBatch] = []
        self.payload_bytes = 0
        self.decoder: Decoder | None = Decoder()

    @property
    def size(self) -> int:
        """In bytes, as decoded."""
        return self.decoder.size if self.decoder else self.payload_bytes

    def add(self, inputs: RawBatch) -> None:
        self.taken.append(inputs)
        self.payload_bytes += sum(map(len, inputs.payloads))
        try:
            if self.decoder:
                self.decoder.add(inputs)
        except BaseException:  # `decode_apart` meets it again
            self.decoder = None

    def finish(self) -> list[Batch]:
        """No batch if nothing was added, and several if decoding raises. Safe to repeat if it raises."""
        decoder, self.decoder = self.decoder, None
        if self.taken and decoder:
            with suppress(BaseException):  # `decode_apart` meets it again
                return [decoder.finish()]
        return decode_apart(join(self.taken))


def decode_apart(inputs: RawBatch) -> list[Batch]:
    """One batch, or several if something raises. Each knows an input by its index in `inputs`."""
    batches: list[Batch] = []

    def attempt(some: slice) -> None:
        piece = decode(inputs[some])
        batches.append(
            replace(
                piece,
                inputs=inputs,
                events=piece.events.with_columns(col("input") + some.start),
                dead_letters=[(index + some.start, letter) for index, letter in piece.dead_letters],
                rewritten={index + some.start for index in piece.rewritten},
            )
        )

    failures = list(isolate(len(inputs), attempt))
    if dead_letters := [(index, inputs.dead_letter(index, cause_of(error))) for index, error in failures]:
        batches.append(replace(decode(join([])), inputs=inputs, dead_letters=dead_letters))
    return batches
