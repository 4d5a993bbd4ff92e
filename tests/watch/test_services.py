"""Alerts as Apprise's own plugins send them, with every request turned to a server on loopback."""

import json
import re
from urllib.parse import urlsplit

import pytest
from click.testing import CliRunner
from requests.adapters import HTTPAdapter

from runmeter_cli.main import main
from tests.support.server import eventually
from tests.watch.rig import HOUR, MINUTE, later, run

# Each service's URL, the field that has its text, and the most that it takes.
CHATS = {
    "discord": (f"discord://{'1' * 18}/{'a' * 64}", "content", 2000),
    "telegram": (f"tgram://123456789:{'a' * 35}/1234", "text", 4096),
    "pushover": (f"pover://{'u' * 30}@{'a' * 30}", "message", 1024),
    "twilio": (f"twilio://AC{'a' * 32}:{'b' * 32}@15555550100/15555550101", "Body", 160),
}
# Each service's URL, the field that has its key, and the field and value that resolve.
PAGERS = {
    "pagerduty": ("pagerduty://routing@token", "dedup_key", "event_action", "resolve"),
    "victorops": ("splunk://routing@token", "entity_id", "message_type", "RECOVERY"),
    "pagertree": ("pagertree://int_0123456789", "id", "event_type", "resolve"),
    "signl4": ("signl4://secret", "X-S4-ExternalID", "X-S4-Status", "resolved"),
    "ilert": ("ilert://il1api0123456789abcdef", "alertKey", "eventType", "RESOLVE"),
}


@pytest.fixture(autouse=True)
def _loopback(hook, monkeypatch):
    def send(self, request, real=HTTPAdapter.send, **options):
        url = urlsplit(request.url)
        request.url = f"http://{hook.address}/{url.hostname}{url.path}?{url.query}"
        return real(self, request, **options | {"proxies": {}})

    monkeypatch.setattr(HTTPAdapter, "send", send)


def config(**urls):
    return "".join(f'[notify.{name}]\nurl = "{url}"\n' for name, url in urls.items())


def sent_to(hook, service):
    return [body for path, body in list(zip(hook.paths, hook.taken, strict=True)) if service in path]


def test_a_bad_night_fits_each_service_and_no_alert_is_lost(watching, hook):
    rig = watching(config(**{name: url for name, (url, *_) in CHATS.items()}), notify=False)
    causes = ["no such table " * 6, "<🧾 & *x*> " * 100, "ы" * 500]
    rig.send(*(run(f"job{n}x", rig.now, "failure", message=causes[n % 3]) for n in range(24)))
    rig.wait(MINUTE)
    rig.drain()
    for name, (_, field, limit) in CHATS.items():
        bodies = sent_to(hook, name)
        assert max(len(body[field].encode("utf-16-le")) // 2 for body in bodies) <= limit, name
        named = re.findall(r"job(\d+)x", json.dumps(bodies))
        assert sorted(map(int, named)) == list(range(24)), name
        assert len(bodies) == 24 if name == "twilio" else len(bodies) < 24, name


def test_a_wrong_recipient_does_not_make_the_others_get_it_again(watching, hook):
    hook.status = lambda sms: 400 if sms["To"].endswith("02") else 200
    rig = watching(config(sms=CHATS["twilio"][0] + "/15555550102"), notify=False)
    rig.send(run("load", rig.now, "failure"))
    rig.wait(MINUTE)
    rig.drain()
    [(_, reason)] = rig.letters()
    assert reason.startswith("some recipients got it, but: Failed to send Twilio notification")
    assert [sms["To"] for sms in hook.taken] == ["+15555550101"]


def test_a_failure_that_comes_with_the_status_200_is_retried(watching, hook):
    rig = watching(config(chat="slack://T1/B2/c3"), notify=False)  # whose webhook must answer just "ok"
    rig.send(run("load", rig.now, "failure"))
    rig.wait(MINUTE)
    eventually(lambda: len(hook.tried) > 2)
    rig.watch.check()
    assert (rig.open(), rig.letters()) == ([("delivery", ""), ("failed", "load")], [])


def test_a_recovery_resolves_the_page_of_its_own_alert_also_after_a_restart(watching, hook):
    urls = {name: url for name, (url, *_) in PAGERS.items()}
    others = {"opsgenie": "opsgenie://token", "jira": "jira://token", "spike": f"spike://{'a' * 32}"}
    rig, jobs = watching(config(**urls, **others), notify=False), [f"job{n}" for n in range(7)]
    rig.send(*(run(job, rig.now, "failure") for job in jobs))
    rig.wait(HOUR)
    rig.drain()
    rig.restart()
    rig.send(run("job3", rig.now))
    rig.drain()
    for name, (_, key, field, value) in PAGERS.items():
        *pages, recovery = sent_to(hook, name)
        assert len({page[key] for page in pages if page.get(field) != value}) == len(jobs), name
        [opened] = (page[key] for page in pages if "job3 failed" in str(page))
        assert (recovery[key], recovery[field]) == (opened, value), name
    for host in ("opsgenie", "atlassian"):
        [alias] = (page["alias"] for page in sent_to(hook, host) if page.get("message") == "job3 failed")
        assert len(sent_to(hook, host)) == len(jobs) + 1
        assert [path for path in hook.paths if host in path][-1].endswith(
            f"/{alias}/close?identifierType=alias"
        )
    assert "Resolved" not in str(sent_to(hook, "spike"))
    assert "job3 failed" in str(sent_to(hook, "spike"))


def test_a_trial_opens_a_page_and_resolves_it(tmp_path, hook):
    (tmp_path / "runmeter.toml").write_text(config(pager=PAGERS["pagerduty"][0]))
    tried = CliRunner().invoke(main, ["watch", "test"], env={"RUNMETER_HOME": str(tmp_path)})
    assert (tried.exit_code, tried.output) == (0, "notify.pager: sent\n")
    key = hook.taken[0]["dedup_key"]
    assert [(one["event_action"], one["dedup_key"]) for one in hook.taken] == [
        ("trigger", key),
        ("resolve", key),
    ]


def test_no_page_is_left_open_when_incidents_merge_or_give_way(watching, hook):
    rig = watching(config(pager=PAGERS["pagerduty"][0]), notify=False)
    rig.send(run("top", rig.now, "failure", id="top"), slow := run("slow", rig.now, None, heartbeat_s=15))
    rig.wait(HOUR)
    rig.wait(MINUTE)
    rig.send(run("leaf", rig.now, "failure", parent_id="top"), later(slow, rig.now, status="failure"))
    rig.wait(HOUR)
    rig.send(run("top", rig.now), run("slow", rig.now))
    rig.drain()
    opened, resolved = (
        {page["dedup_key"] for page in hook.taken if page["event_action"] == action}
        for action in ("trigger", "resolve")
    )
    assert (len(opened), opened - resolved, rig.open()) == (3, set(), [])
