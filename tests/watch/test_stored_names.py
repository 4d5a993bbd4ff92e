"""JSON that an earlier version stored is read, and written again, under the same names."""

import json

import msgspec
import pytest

from runmeter_watch.delivery.alerts import Alert
from runmeter_watch.findings import Finding
from runmeter_watch.queues import OutboxMessage

ATTEMPT = {
    "job": ["billing", "load", None],
    "began": "2027-01-04T02:30:00Z",
    "ended": "2027-01-04T02:31:00Z",
    "run_id": "r2",
    "names": ["r2"],
    "above": ["top"],
    "parent": "top",
    "parameters": "0123456789abcdef",
    "declared": "fedcba9876543210",
    "any_parameters": True,
    "slot": "2027-01-04T02:30:00Z",
    "replay_of": "r1",
    "clears": ["failed"],
}
FINDING = {
    "kind": "band",
    "key": "k",
    "summary": "s",
    "attempt": ATTEMPT,
    "parameters": "a=1",
    "passed_over": True,
}
ALERT = {"version": 1, "title": "t", "text": "x", "link": "l", "good_news": True, "incidents": ["a1"]}
MESSAGE = {"run_id": "r2", "destination": "notify.team", "body": "{}"}


@pytest.mark.parametrize(("record", "stored"), [(Finding, FINDING), (Alert, ALERT), (OutboxMessage, MESSAGE)])
def test_no_field_is_lost_or_renamed(record, stored):
    assert json.loads(msgspec.json.encode(msgspec.json.decode(json.dumps(stored), type=record))) == stored
