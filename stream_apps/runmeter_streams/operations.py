"""Routes that need the admin token. Each takes a JSON object and answers when its work is done."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import IO, Annotated, Any

import msgspec
from confluent_kafka import KafkaException
from msgspec import Meta
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from runmeter.api import ServerError
from runmeter_schemas.events import Long
from runmeter_streams import dead_letters
from runmeter_streams.app import consumer_group
from runmeter_streams.bodies import read_body
from runmeter_streams.checkup import check_server
from runmeter_streams.erasure import expire, sweep
from runmeter_streams.kafka_admin import KafkaAdmin
from runmeter_streams.rebuild import rebuild
from runmeter_streams.tokens import Tokens
from runmeter_warehouse import erase, retention
from runmeter_warehouse.backup import back_up
from runmeter_warehouse.connection import Warehouse
from runmeter_warehouse.erase_record import Record, bury_changes, find_changes
from runmeter_warehouse.refold import runs_by_wholeness
from runmeter_warehouse.refusals import latest_refusals

CATCH_UP_S = 60


class Order(msgspec.Struct, forbid_unknown_fields=True):
    pass


class Erasure(Order):
    run_ids: list[Annotated[str, Meta(min_length=1)]]


class RecordErasure(Record):
    count_only: bool = False


class Rebuild(Order):
    run_ids: list[str] | None  # None for every run


class Retention(Order):
    days: dict[str, Annotated[int, Meta(ge=1, le=100_000)] | None] = {}


class Letters(Order):
    ids: list[Long] | None  # None for all
    timezone: str | None = None


class Listing(Order):
    limit: Annotated[int, Meta(ge=1, le=100_000)] = 50


class Operations:
    def __init__(self, warehouse: Warehouse, tokens: Tokens) -> None:
        self.warehouse = warehouse
        self.tokens = tokens
        self.routes = [
            self._route("erase", Erasure, self.erase_runs),
            self._route("erase-record", RecordErasure, self.erase_record),
            self._route("rebuild", Rebuild, self.rebuild_runs),
            self._route("retention", Retention, self.set_retention),
            self._route("dead-letters/list", Listing, lambda asked: latest_refusals(warehouse, asked.limit)),
            self._route(
                "dead-letters/retry",
                Letters,
                lambda asked: dead_letters.retry(warehouse, asked.ids, asked.timezone),
            ),
            self._route(
                "dead-letters/discard",
                Letters,
                lambda asked: {"discarded": dead_letters.discard(warehouse, asked.ids)},
            ),
            self._route("doctor", Order, lambda _: check_server(warehouse)),
            Route("/api/v1/backup", self.backup),
        ]

    def erase_runs(self, asked: Erasure) -> dict[str, int]:
        erase.bury_runs(self.warehouse, asked.run_ids)
        sweep(self.warehouse)
        return {"erased": len(asked.run_ids)}

    def erase_record(self, asked: RecordErasure) -> dict[str, int]:
        self._wait_for_workers()
        if asked.count_only:
            return {"changes": len(find_changes(self.warehouse, asked))}
        changes = bury_changes(self.warehouse, asked)
        sweep(self.warehouse)
        near = find_changes(self.warehouse, Record(asked.fields, asked.object, anywhere=True))
        return {"changes": changes, "near_matches": len(near)}

    def rebuild_runs(self, asked: Rebuild) -> dict[str, int]:
        whole, partial = runs_by_wholeness(self.warehouse, asked.run_ids)
        rebuild(self.warehouse, whole)
        return {"rebuilt": len(whole), "skipped": len(partial)}

    def set_retention(self, asked: Retention) -> dict[str, int | None]:
        if unknown := asked.days.keys() - retention.KINDS.keys():
            raise HTTPException(400, f"unknown kind {min(unknown)!r}; known: {', '.join(retention.KINDS)}")
        for kind, days in asked.days.items():
            retention.keep(self.warehouse, kind, days)
        if asked.days:
            expire(self.warehouse)
        return retention.policy(self.warehouse)

    def backup(self, request: Request) -> Response:
        """Written whole before it is sent, so that a failure is never taken for a backup."""
        self.tokens.require(request, "admin")
        file = tempfile.TemporaryFile(dir=self.warehouse.settings.home)  # noqa: SIM115
        back_up(self.warehouse, file)
        size = {"Content-Length": str(file.seek(0, os.SEEK_END))}
        return StreamingResponse(_chunks(file), headers=size, media_type="application/zip")

    def _wait_for_workers(self) -> None:
        """A record can be found only in what is stored, so Kafka must hold nothing older than this call."""
        if not self.warehouse.settings.kafka:
            return
        kafka, group = KafkaAdmin(self.warehouse.settings), consumer_group(self.warehouse)
        ends, deadline = kafka.end_offsets(), time.monotonic() + CATCH_UP_S
        while True:
            committed = kafka.committed_offsets(group)
            if all(committed.get(partition, 0) >= end for partition, end in ends.items()):
                return
            if time.monotonic() > deadline:
                raise HTTPException(503, "nothing was erased: the workers are behind. Try again later")
            time.sleep(0.2)

    def _route(self, path: str, shape: type[msgspec.Struct], work: Callable[[Any], object]) -> Route:
        async def endpoint(request: Request) -> Response:
            self.tokens.require(request, "admin")
            try:
                asked = msgspec.json.decode(await read_body(request), type=shape)
            except (msgspec.DecodeError, UnicodeError) as error:
                raise HTTPException(400, str(error)) from error
            try:
                answer = await run_in_threadpool(work, asked)
            except (KafkaException, ServerError) as error:
                raise HTTPException(503, str(error)) from error
            return Response(msgspec.json.encode(answer), media_type="application/json")

        return Route(f"/api/v1/{path}", endpoint, methods=["POST"])


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        yield from iter(lambda: file.read(2**20), b"")
