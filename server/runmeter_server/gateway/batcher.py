"""Gather concurrent requests into one batch: a write costs about the same for one event or a thousand."""

import asyncio
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import accumulate
from operator import itemgetter

import polars as pl

from runmeter_schemas.events import DeadLetter
from runmeter_streams.decode.batch import Batch
from runmeter_streams.decode.builder import decode_apart
from runmeter_streams.decode.raw_batch import RawBatch, join

BATCH_BYTES = 8 * 2**20


@dataclass
class Receipt:
    accepted: int = 0
    dead_letters: list[tuple[int, DeadLetter]] = field(default_factory=list)  # with each one's position


class RequestBatcher:
    """`deliver` makes a batch durable. One batch is decoded while the one before it is delivered."""

    def __init__(self, deliver: Callable[[Batch], None]) -> None:
        self.deliver = deliver
        self.waiting: list[tuple[RawBatch, asyncio.Future[Receipt]]] = []
        self.lanes = asyncio.Semaphore(2)
        self.delivering = asyncio.Lock()

    async def submit(self, inputs: RawBatch) -> Receipt:
        receipt: asyncio.Future[Receipt] = asyncio.get_running_loop().create_future()
        self.waiting.append((inputs, receipt))
        # Shielded, because other requests may be in the batch that this one leads.
        await asyncio.shield(self._lead_a_batch())
        return await receipt

    async def _lead_a_batch(self) -> None:
        async with self.lanes:
            sizes = list(accumulate(sum(map(len, inputs.payloads)) for inputs, _ in self.waiting))
            count = max(1, bisect_right(sizes, BATCH_BYTES))
            taken, self.waiting = self.waiting[:count], self.waiting[count:]
            if not taken:
                return
            try:
                receipts = await self._process([inputs for inputs, _ in taken])
            except Exception as error:
                for _, future in taken:
                    future.set_exception(error)
            else:
                for (_, future), receipt in zip(taken, receipts, strict=True):
                    future.set_result(receipt)

    async def _process(self, requests: list[RawBatch]) -> list[Receipt]:
        batches = await asyncio.to_thread(decode_apart, join(requests))
        async with self.delivering:
            for batch in batches:
                await asyncio.to_thread(self.deliver, batch)

        starts = list(accumulate(map(len, requests), initial=0))
        taken = pl.concat([pl.Series(dtype=pl.UInt32), *(batch.events["input"] for batch in batches)]).sort()
        accepted = taken.search_sorted(pl.Series(starts), "left").diff().drop_nulls()
        receipts = [Receipt(count) for count in accepted]
        for index, letter in sorted(
            (pair for batch in batches for pair in batch.dead_letters), key=itemgetter(0)
        ):
            request = bisect_right(starts, index) - 1
            receipts[request].dead_letters.append((index - starts[request], letter))
        return receipts
