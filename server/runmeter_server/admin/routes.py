"""Routes that need the admin token. Each takes a JSON object and answers when its work is done."""

import os
import tempfile
import time
from collections import Counter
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

from runmeter_common.http_client import ServerError
from runmeter_common.settings import Settings
from runmeter_schemas.events import Long
from runmeter_server.admin import dead_letters
from runmeter_server.admin.dismissals import dismiss
from runmeter_server.doctor.server import check_server
from runmeter_server.gateway.bodies import read_body
from runmeter_server.tokens import Tokens
from runmeter_streams.app import consumer_group
from runmeter_streams.kafka_admin import KafkaAdmin
from runmeter_streams.write.erasure import apply_retention, apply_tombstones
from runmeter_streams.write.rebuild import rebuild
from runmeter_warehouse.connection import Warehouse
from runmeter_warehouse.maintenance import retention
from runmeter_warehouse.maintenance.backup import back_up
from runmeter_warehouse.maintenance.dead_letters import latest_dead_letters
from runmeter_warehouse.maintenance.old_parts import drop_old_parts
from runmeter_warehouse.maintenance.refold import runs_by_wholeness
from runmeter_warehouse.maintenance.tombstone_record import (
    Record,
    find_changes,
    find_mentions,
    is_stored,
    tombstone_changes,
)
from runmeter_warehouse.maintenance.tombstone_runs import (
    stored_runs,
    tombstone_for_replacement,
    tombstone_runs,
    with_descendants,
)

CATCH_UP_S = 60
ERASURE_ROUNDS = 5


class AdminRequest(msgspec.Struct, forbid_unknown_fields=True):
    pass


class Erasure(AdminRequest):
    run_ids: list[Annotated[str, Meta(min_length=1)]]
    count_only: bool = False
    for_good: bool = False  # otherwise only what has arrived of exactly these runs, for `import --replace`


class RecordErasure(Record):
    count_only: bool = False


class Rebuild(AdminRequest):
    run_ids: list[str] | None  # None for every run


class Retention(AdminRequest):
    days: dict[str, Annotated[int, Meta(ge=1, le=100_000)] | None] = {}


class DeadLetterSelection(AdminRequest):
    ids: list[Long] | None  # None for all
    timezone: str | None = None


class Dismissal(AdminRequest):
    ids: list[str]


class Listing(AdminRequest):
    limit: Annotated[int, Meta(ge=1, le=100_000)] = 50


class AdminApi:
    def __init__(
        self, settings: Settings, warehouse: Warehouse, tokens: Tokens, on_batch_stored: Callable[[int], None]
    ) -> None:
        self.settings = settings
        self.on_batch_stored = on_batch_stored
        self.warehouse = warehouse
        self.tokens = tokens
        self.routes = [
            self._route("erase", Erasure, self.erase_runs),
            self._route("erase-record", RecordErasure, self.erase_record),
            self._route("rebuild", Rebuild, self.rebuild_runs),
            self._route("retention", Retention, self.set_retention),
            self._route(
                "dead-letters/list", Listing, lambda asked: latest_dead_letters(warehouse, asked.limit)
            ),
            self._route("dead-letters/retry", DeadLetterSelection, self.retry_dead_letters),
            self._route("dead-letters/discard", DeadLetterSelection, self.discard_dead_letters),
            self._route("dismiss", Dismissal, lambda asked: dismiss(warehouse, set(asked.ids))),
            self._route("doctor", AdminRequest, lambda _: check_server(warehouse, settings)),
            Route("/api/v1/backup", self.backup),
        ]

    def erase_runs(self, asked: Erasure) -> dict[str, Any]:
        if asked.count_only:
            below = with_descendants(self.warehouse, asked.run_ids) - set(asked.run_ids)
            jobs = Counter(run["job"] for run in stored_runs(self.warehouse, below))
            return {"descendants": jobs.total(), "jobs": [job for job, _ in jobs.most_common()]}
        erased = (tombstone_runs if asked.for_good else tombstone_for_replacement)(
            self.warehouse, asked.run_ids
        )
        apply_tombstones(self.warehouse)
        if asked.for_good:
            drop_old_parts(self.warehouse)
        return {"erased": erased}

    def erase_record(self, asked: RecordErasure) -> dict[str, Any]:
        self._wait_for_workers()
        if asked.count_only:
            return {"changes": len(find_changes(self.warehouse, asked))}
        changes = 0
        for _ in range(ERASURE_ROUNDS):
            changes += tombstone_changes(self.warehouse, asked)
            apply_tombstones(self.warehouse)
            if not is_stored(self.warehouse, asked):
                break
        else:
            raise HTTPException(409, "a job keeps sending this record. Erase it again when that has ended")
        drop_old_parts(self.warehouse)
        near = find_changes(self.warehouse, Record(asked.fields, asked.object, anywhere=True))
        done, mentions = {"changes": changes, "near_matches": len(near)}, find_mentions(self.warehouse, asked)
        return {**done, "mentions": mentions} if mentions.runs else done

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
            apply_retention(self.warehouse)
            drop_old_parts(self.warehouse)
        return retention.policy(self.warehouse)

    def retry_dead_letters(self, asked: DeadLetterSelection) -> dict[str, Any]:
        return dead_letters.retry(self.warehouse, asked.ids, asked.timezone, self.on_batch_stored)

    def discard_dead_letters(self, asked: DeadLetterSelection) -> dict[str, int]:
        return {"discarded": dead_letters.discard(self.warehouse, asked.ids)}

    def backup(self, request: Request) -> Response:
        """Written whole before it is sent, so that a failure is never taken for a backup."""
        self.tokens.require(request, "admin")
        file = tempfile.TemporaryFile(dir=self.settings.home)  # noqa: SIM115
        back_up(self.warehouse, file)
        size = {"Content-Length": str(file.seek(0, os.SEEK_END))}
        return StreamingResponse(_chunks(file), headers=size, media_type="application/zip")

    def _wait_for_workers(self) -> None:
        """A record can be found only in what is stored, so Kafka must hold nothing older than this call."""
        if not self.settings.kafka:
            return
        kafka, group = KafkaAdmin(self.settings), consumer_group(self.settings, self.warehouse)
        ends, deadline = kafka.end_offsets(), time.monotonic() + CATCH_UP_S
        while True:
            committed = kafka.committed_offsets(group)
            if all(committed.get(partition, 0) >= end for partition, end in ends.items()):
                return
            if time.monotonic() > deadline:
                raise HTTPException(503, "nothing was erased: the workers are behind. Try again later")
            time.sleep(0.2)

    def _route(self, path: str, request_type: type[msgspec.Struct], work: Callable[[Any], object]) -> Route:
        async def endpoint(request: Request) -> Response:
            self.tokens.require(request, "admin")
            try:
                asked = msgspec.json.decode(await read_body(request), type=request_type)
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
