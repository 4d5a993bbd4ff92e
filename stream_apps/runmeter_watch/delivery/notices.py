"""What subscriptions deliver: a run as a JSON object, at its start, at its end and at intervals."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple
from urllib.parse import quote

import msgspec

from runmeter_schemas.fitting import clip
from runmeter_schemas.identity import content_id
from runmeter_schemas.limits import MAX_MESSAGE_BYTES
from runmeter_warehouse import records
from runmeter_warehouse.connection import Warehouse
from runmeter_watch.config import Subscription
from runmeter_watch.rules.evaluator import Evaluation
from runmeter_watch.runs import Run
from runmeter_watch.trees import Trees

FORMAT_VERSION = 1
MAX_STEPS = 1000
_COPIED = (
    *("run_id", "source", "source_id", "project", "context", "host", "user", "replay_of"),
    *("status", "started_at", "ended_at", "duration_ms", "code", "errors", "warnings"),
)


class Notice(NamedTuple):
    subscription: str
    verdict: Evaluation
    event: str  # start, interval or end
    which: str  # tells notices of one run and event apart


def run_link(url: str, run_id: str) -> str:
    return f"{url}/runs/{quote(run_id, safe='')}"


def intervals_passed(run: Run, every: timedelta, now: datetime) -> int:
    return max(0, (now - run.received_at) // every)


def notices_due(
    subscriptions: Mapping[str, Subscription],
    verdict: Evaluation,
    status_before: str | None,
    examined_at: datetime | None,
    now: datetime,
) -> Iterator[Notice]:
    run = verdict.run
    for name, wanted in subscriptions.items():
        if not wanted.wants(verdict.attempt.job) or (verdict.historical and not wanted.takes_history):
            continue
        if not status_before and "start" in wanted.at:
            yield Notice(name, verdict, "start", "")
        if run.status not in ("running", status_before) and "end" in wanted.at:
            yield Notice(name, verdict, "end", run.status)
        if run.status == "running" and wanted.every and not verdict.historical:
            passed = intervals_passed(run, wanted.every, now)
            if passed > intervals_passed(run, wanted.every, examined_at or run.received_at):
                yield Notice(name, verdict, "interval", str(passed))


class Bodies:
    """Writes the JSON of one batch of notices."""

    def __init__(
        self,
        warehouse: Warehouse,
        subscriptions: Mapping[str, Subscription],
        notices: Sequence[Notice],
        trees: Trees,
        url: str,
    ) -> None:
        self.subscriptions = subscriptions
        self.trees = trees
        self.url = url
        self.steps: dict[str, list[dict[str, Any]]] = defaultdict(list)
        detailed = (one.verdict.run.run_id for one in notices if subscriptions[one.subscription].steps)
        for step in records.look_up(warehouse, dict[str, Any], "watch_steps", detailed, limit=MAX_STEPS + 1):
            self.steps[step.pop("run_id")].append(step)

    def body(self, notice: Notice, now: datetime) -> str:
        run, meters = notice.verdict.run, notice.verdict.meters
        ancestors = self.trees.ancestors(run)
        top = ancestors[-1] if ancestors else run
        totals: dict[str, int] = defaultdict(int)
        for meter in meters:
            totals[meter.label] += meter.count
        facts = {
            "version": FORMAT_VERSION,
            "id": content_id(notice.subscription, run.run_id, notice.event, notice.which),
            "subscription": notice.subscription,
            "event": notice.event,
            "noticed_at": now,
            "historical": notice.verdict.historical,
            "job": run.name,
            **{name: getattr(run, name) for name in _COPIED},
            "parent_id": run.parent_id or (ancestors[0].run_id if run.parent_alias and ancestors else None),
            "root_id": run.root_id or top.root_id or top.parent_id or top.run_id,
            "message": run.message and clip(run.message, 16_000),
            "url": run_link(self.url, run.run_id),
        }
        details: dict[str, Any] = {"parameters": _parsed(run.parameters), "meters": totals}
        if self.subscriptions[notice.subscription].steps:
            details |= self._step_details(notice.verdict)
        body = msgspec.json.encode(facts | details)
        if len(body) > MAX_MESSAGE_BYTES:
            body = msgspec.json.encode(facts | {"truncated": True})
        return body.decode()

    def _step_details(self, verdict: Evaluation) -> dict[str, Any]:
        counts: dict[str | None, dict[str, int]] = defaultdict(dict)
        for meter in verdict.meters:
            counts[meter.step][meter.label] = meter.count
        steps = [step | {"meters": counts[step["step"]]} for step in self.steps[verdict.run.run_id]]
        return {"steps": steps[:MAX_STEPS]} | ({"truncated": True} if steps[MAX_STEPS:] else {})


def _parsed(text: str | None) -> object:
    """As JSON on one line or, if a reader might choke on it, as text."""
    try:
        return text and msgspec.Raw(msgspec.json.encode(msgspec.json.decode(text)))
    except (msgspec.DecodeError, RecursionError):
        return text
