"""Send alerts through Apprise, in the size and the manner that each service needs."""

import logging
import re
from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

import apprise
import msgspec
import requests
from apprise.conversion import convert_between
from apprise.plugins import jira, opsgenie

from runmeter_common.formatting import one_line
from runmeter_common.senders import DeliveryError
from runmeter_common.settings import SettingError, Settings
from runmeter_watch.config import Notify
from runmeter_watch.delivery.alerts import Alert, digest
from runmeter_watch.delivery.destinations import TIMEOUT_S, Destination, Failures, Rejected, check_status

DIGEST_ABOVE = 5
MAX_DIGEST = 50
_SHORTEST_CAUSE = 40
_FAILING_STATUS = re.compile(r"\b(?:error=|code=|status=|failed: )([345]\d\d)\b")

# What Apprise's paging services call the key that ties a recovery to its alert.
_KEY_NAMES = ("dedup", "thirdparty", "external_id", "entity_id", "alias")
# Apprise cannot resolve the incidents of these, and a recovery would open another.
_ONE_WAY_PAGERS = ("NotifyBetterStack", "NotifySpike", "NotifyXMatters")


def notifier(settings: Settings, place: str, config: Notify) -> "Notifier":
    """Raises SettingError."""
    plain = Notifier(settings, place, config)
    pages = "map" in plain.service.template_args.get("action", {}).get("values", ())
    return Pager(settings, place, config) if pages else plain


class Notifier(Destination):
    def __init__(self, settings: Settings, place: str, config: Notify) -> None:
        super().__init__(settings, place)
        logging.getLogger("apprise").propagate = False  # its warnings may quote the URL
        logging.getLogger("apprise").setLevel(logging.INFO)  # for `_check_failure`
        self.apprise = apprise.Apprise(asset=apprise.AppriseAsset(async_mode=False))
        if not self.apprise.add(self.secrets.secret("url", config.url)):
            raise SettingError(f"{place}.url must be an Apprise URL, such as mailto://… or slack://…")
        if len(self.apprise) > 1:  # a retry for one would repeat the message on the others
            raise SettingError(f"{place}.url must be one URL: give each its own [notify.NAME]")
        self.service: Any = self.apprise[0]
        is_log = getattr(self.service, "mode", None) == "logs"
        self.takes_resolutions = type(self.service).__name__ not in _ONE_WAY_PAGERS or is_log
        if self.service.overflow_mode == apprise.OverflowMode.UPSTREAM:
            # A service's own escaping can make a message longer than it was measured to be.
            self.service.overflow_mode = apprise.OverflowMode.SPLIT

    def batch_size(self, bodies: Sequence[str]) -> int:
        if self.one_at_a_time or len(bodies) <= DIGEST_ABOVE:
            return 1
        try:
            alerts = _decoded(bodies[:MAX_DIGEST])
        except ValueError:
            return 1  # until `send` comes to it
        counts = range(2, len(alerts) + 1)
        return 1 + bisect_left(counts, True, key=lambda count: not self._fits(*digest(alerts[:count])))

    def send(self, bodies: Sequence[str]) -> Failures:
        alerts = _decoded(bodies)
        title, text = digest(alerts) if alerts[1:] else (alerts[0].title, self._shortened(alerts[0]))
        kind = "success" if all(alert.is_resolution for alert in alerts) else "failure"
        result = self.apprise.notify(text, title, kind, body_format="text", log_level=logging.INFO)
        return {} if result else self._check_failure(list(result.logs()), len(bodies))

    def _check_failure(self, logs: Sequence[apprise.NotifyLogEntry], count: int) -> Failures:
        """What `send` returns or raises after a failure, which Apprise describes only in its log."""
        said = " ".join(entry.message for entry in logs if entry.level != "INFO") or "it was not accepted"
        cause, status = self.scrub(said), _FAILING_STATUS.search(said)
        if not status and "connection" in said.lower():
            raise DeliveryError(cause)
        try:
            return check_status(int(status[1]) if status else 400, cause, count)
        except Rejected:
            if not any(entry.message.startswith("Sent ") for entry in logs):
                raise
        # One recipient is wrong, and each retry would reach the others again.
        return dict.fromkeys(range(count), f"some recipients got it, but: {cause}")

    def _shortened(self, alert: Alert) -> str:
        """As much of the cause as fits, with the link if that leaves enough of it."""
        texts = [f"{alert.text}\n{alert.link}"]
        for ending in (f"\n{alert.link}", ""):
            limits = range(len(alert.text), _SHORTEST_CAUSE, -8)
            texts += [one_line(alert.text, limit) + ending for limit in limits]
        return next((text for text in texts if self._fits(alert.title, text)), texts[-1])

    def _fits(self, title: str, text: str) -> bool:
        service = self.service
        if service.title_maxlen <= 0 or service.overflow_amalgamate_title:
            text = f"{title}\r\n{text}"
        sent = convert_between("text", service.resolve_format("text"), text)  # type: ignore[no-untyped-call]
        size = len(sent.encode()) if service.maxlen_in_bytes else len(sent.encode("utf-16-le")) // 2
        too_many_lines = 0 < service.body_max_line_count <= text.count("\n")
        return size + service.body_reserved <= service.body_maxlen and not too_many_lines


class Pager(Notifier):
    """Each incident is one of the service's own, which its recovery resolves."""

    resolves = one_at_a_time = True

    def __init__(self, settings: Settings, place: str, config: Notify) -> None:
        super().__init__(settings, place, config)
        self.key_name = next((name for name in _KEY_NAMES if hasattr(self.service, name)), _KEY_NAMES[0])
        self.prefix = getattr(self.service, self.key_name, None) or "runmeter"
        self.action = self.service.action

    def send(self, bodies: Sequence[str]) -> Failures:
        [alert] = _decoded(bodies)
        self.service.action = "map" if alert.is_resolution else self.action
        failed: Failures = {}
        for incident in alert.incident_ids if alert.is_resolution else alert.incident_ids[:1]:
            setattr(self.service, self.key_name, key := f"{self.prefix}-{incident}")
            is_alias = alert.is_resolution and self.key_name == "alias"
            failed |= self._close(key, alert) if is_alias else super().send(bodies)
        return failed

    def _close(self, alias: str, alert: Alert) -> Failures:
        """In Opsgenie or Jira. Apprise closes only what it remembers, which a restart loses."""
        is_jira = isinstance(self.service, jira.NotifyJira)
        url = (jira.JIRA_API_LOOKUP if is_jira else opsgenie.OPSGENIE_API_LOOKUP)[self.service.region_name]
        with self.outage_on(requests.RequestException):
            answer = requests.post(
                f"{url}/{self.service.quote(alias, safe='')}/close",
                params={"identifierType": "alias"},
                headers={"Authorization": f"GenieKey {self.service.apikey}"},
                json={"source": "runmeter", "note": alert.text},
                timeout=TIMEOUT_S,
                verify=self.service.verify_certificate,
                allow_redirects=False,
            )
        return check_status(answer.status_code, f"it answered {answer.status_code} {answer.reason}")


def _decoded(bodies: Sequence[str]) -> list[Alert]:
    return [msgspec.json.decode(body, type=Alert) for body in bodies]
