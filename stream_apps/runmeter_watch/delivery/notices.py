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
from runmeter_warehouse.connection import Row, Warehouse
from runmeter_watch.config import Subscription
from runmeter_watch.queues import OutboxMessage
from runmeter_watch.rules.evaluator import Evaluation
from runmeter_watch.runs import RunFacts
from runmeter_watch.trees import RunTrees

FORMAT_VERSION = 1
MAX_STEPS = 1000
_COPIED = (
    *("run_id", "source", "source_id", "project", "context", "host", "user", "replay_of"),
    *("status", "started_at", "ended_at", "duration_ms", "code", "errors", "warnings"),
)


class Notice(NamedTuple):
    subscription: str
    with_steps: bool
    evaluation: Evaluation
    event: str  # start, interval or end
    which: str  # tells notices of one run and event apart


def run_link(url: str, run_id: str) -> str:
    return f"{url}/runs/{quote(run_id, safe='')}"


def intervals_passed(run: RunFacts, every: timedelta, now: datetime) -> int:
    return max(0, (now - run.received_at) // every)


def notices_due(
    subscriptions: Mapping[str, Subscription],
    evaluation: Evaluation,
    status_before: str | None,
    checked_at: datetime | None,
    now: datetime,
) -> Iterator[Notice]:
    run = evaluation.run
    for name, subscription in subscriptions.items():
        if not subscription.wants(run.job) or (evaluation.historical and not subscription.takes_history):
            continue
        if not status_before and "start" in subscription.at:
            yield Notice(name, subscription.steps, evaluation, "start", "")
        if run.status not in ("running", status_before) and "end" in subscription.at:
            yield Notice(name, subscription.steps, evaluation, "end", run.status)
        if run.status == "running" and subscription.every and not evaluation.historical:
            passed = intervals_passed(run, subscription.every, now)
            if passed > intervals_passed(run, subscription.every, checked_at or run.received_at):
                yield Notice(name, subscription.steps, evaluation, "interval", str(passed))


def fetch_steps(warehouse: Warehouse, notices: Sequence[Notice]) -> dict[str, list[Row]]:
    """By run, for the notices that include them."""
    steps = defaultdict(list)
    detailed = (notice.evaluation.run.run_id for notice in notices if notice.with_steps)
    for step in records.look_up(warehouse, Row, "watch_steps", detailed, limit=MAX_STEPS + 1):
        steps[step.pop("run_id")].append(step)
    return steps


def render(
    notice: Notice, steps: dict[str, list[Row]], trees: RunTrees, url: str, now: datetime
) -> OutboxMessage:
    run = notice.evaluation.run
    ancestors = trees.ancestors(run)
    top = ancestors[-1] if ancestors else run
    totals: dict[str, int] = defaultdict(int)
    by_step: dict[str | None, dict[str, int]] = defaultdict(dict)
    for meter in notice.evaluation.meters:
        totals[meter.label] += meter.count
        by_step[meter.step][meter.label] = meter.count
    facts = {
        "version": FORMAT_VERSION,
        "id": content_id(notice.subscription, run.run_id, notice.event, notice.which),
        "subscription": notice.subscription,
        "event": notice.event,
        "noticed_at": now,
        "historical": notice.evaluation.historical,
        "job": run.name,
        **{name: getattr(run, name) for name in _COPIED},
        "parent_id": run.parent_id or (ancestors[0].run_id if run.parent_alias and ancestors else None),
        "root_id": run.root_id or top.root_id or top.parent_id or top.run_id,
        "message": run.message and clip(run.message, 16_000),
        "url": run_link(url, run.run_id),
    }
    details: dict[str, Any] = {"parameters": _parsed(run.parameters), "meters": totals}
    if notice.with_steps:
        own = [step | {"meters": by_step[step["step"]]} for step in steps[run.run_id]]
        details |= {"steps": own[:MAX_STEPS]} | ({"truncated": True} if own[MAX_STEPS:] else {})
    body = msgspec.json.encode(facts | details)
    if len(body) > MAX_MESSAGE_BYTES:
        body = msgspec.json.encode(facts | {"truncated": True})
    return OutboxMessage(run.run_id, f"subscriptions.{notice.subscription}", body.decode())


def _parsed(text: str | None) -> object:
    """As JSON on one line or, if a reader might choke on it, as text."""
    try:
        return text and msgspec.Raw(msgspec.json.encode(msgspec.json.decode(text)))
    except (msgspec.DecodeError, RecursionError):
        return text
