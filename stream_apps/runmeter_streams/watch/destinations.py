"""Where alerts and notices go. Making a destination checks its settings, and connects to nothing."""

import asyncio
import importlib
import inspect
import logging
import os
import runpy
from abc import ABC, abstractmethod
from collections.abc import Sequence

import msgspec

from runmeter.settings import SettingError, Settings
from runmeter.transport import DeliveryError, KafkaSender
from runmeter_streams.watch.alerts import DIGEST_ABOVE, Alert, digest
from runmeter_streams.watch.config import Notify, Subscription
from runmeter_streams.watch.findings import one_line
from runmeter_streams.watch.secrets import Secrets

TIMEOUT_S = 15


class Destination(ABC):
    def __init__(self, settings: Settings, place: str) -> None:
        self.place = place
        self.secrets = Secrets(settings, place)

    @abstractmethod
    def send(self, bodies: Sequence[str]) -> int:
        """Deliver the first, or more, and return how many. May block. May raise anything."""

    def explain(self, error: BaseException) -> str:
        kind = "" if isinstance(error, DeliveryError) else f"{type(error).__name__}: "
        return one_line(self.secrets.scrub(f"{kind}{error}"), 300)


class _Keys(msgspec.Struct):
    id: str
    run_id: str


class Notifier(Destination):
    def __init__(self, settings: Settings, place: str, given: Notify) -> None:
        import apprise

        super().__init__(settings, place)
        logging.getLogger("apprise").propagate = False  # its warnings may quote the URL
        self.service = apprise.Apprise(asset=apprise.AppriseAsset(async_mode=False))
        if not self.service.add(self.secrets.secret("url", given.url)):
            raise SettingError(f"{place}.url must be an Apprise URL, such as mailto://… or slack://…")
        if len(self.service) > 1:  # a retry for one would repeat the message on the others
            raise SettingError(f"{place}.url must be one URL: give each its own [notify.NAME]")

    def send(self, bodies: Sequence[str]) -> int:
        taken = bodies[:50] if len(bodies) > DIGEST_ABOVE else bodies[:1]
        alerts = [msgspec.json.decode(body, type=Alert) for body in taken]
        title, text = digest(alerts)
        kind = "success" if all(alert.good_news for alert in alerts) else "failure"
        if not (result := self.service.notify(text, title, kind, body_format="text")):
            raise DeliveryError(" ".join(entry.message for entry in result.logs()) or "it was not accepted")
        return len(alerts)


class Topic(Destination):
    def __init__(self, settings: Settings, place: str, given: Subscription) -> None:
        super().__init__(settings, place)
        if not settings.kafka:
            raise SettingError(f"{place}.kafka needs Kafka: give --kafka, or set RUNMETER_KAFKA")
        self.settings = settings
        self.topic = str(given.kafka)
        self.sender: KafkaSender | None = None

    def send(self, bodies: Sequence[str]) -> int:
        self.sender = self.sender or KafkaSender(self.settings, TIMEOUT_S)
        keyed = ({"key": msgspec.json.decode(body, type=_Keys).run_id, "value": body} for body in bodies)
        self.sender.publish(self.topic, keyed)
        return len(bodies)


class File(Destination):
    def __init__(self, settings: Settings, place: str, given: Subscription) -> None:
        super().__init__(settings, place)
        self.path = settings.home / os.path.expanduser(self.secrets.expand("file", str(given.file)))  # noqa: PTH111

    def send(self, bodies: Sequence[str]) -> int:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a+b") as file:  # opened each time, so that it can be rotated
            file.seek(max(0, file.tell() - 1))
            torn = file.read(1) not in (b"", b"\n")  # by a crash: the next line must not be joined to it
            file.write(b"\n" * torn + "".join(f"{body}\n" for body in bodies).encode())
            file.flush()
            os.fsync(file.fileno())
        return len(bodies)


class Webhook(Destination):
    def __init__(self, settings: Settings, place: str, given: Subscription) -> None:
        import requests

        super().__init__(settings, place)
        self.url = self.secrets.secret("webhook", str(given.webhook))
        self.session = requests.Session()
        self.session.headers["Content-Type"] = "application/json"
        for name, value in given.headers.items():
            self.session.headers[name] = self.secrets.secret("headers", value)
        try:
            self.session.get_adapter(self.url)
            self.session.prepare_request(requests.Request("POST", self.url))
        except requests.exceptions.InvalidHeader:
            raise SettingError(f"{place}.headers must be names and values of one line each") from None
        except ValueError:
            raise SettingError(
                f"{place}.webhook must be a URL that starts with http:// or https://"
            ) from None

    def send(self, bodies: Sequence[str]) -> int:
        key = {"Idempotency-Key": msgspec.json.decode(bodies[0], type=_Keys).id}
        # A redirect would turn the POST into a GET, which would succeed and deliver nothing.
        answer = self.session.post(
            self.url, bodies[0].encode(), headers=key, timeout=TIMEOUT_S, allow_redirects=False
        )
        if not 200 <= answer.status_code < 300:
            raise DeliveryError(f"it answered {answer.status_code} {answer.reason}")
        return 1


class Function(Destination):
    def __init__(self, settings: Settings, place: str, given: Subscription) -> None:
        super().__init__(settings, place)
        source, _, name = str(given.function).rpartition(":")
        try:
            is_file = source.endswith(".py")
            names = (
                runpy.run_path(str(settings.home / source))
                if is_file
                else vars(importlib.import_module(source))
            )
        except Exception as error:
            raise SettingError(f"{place}.function could not be loaded: {self.explain(error)}") from None
        if not callable(names.get(name)):
            raise SettingError(f"{place}.function must name a function, and {source} has none called {name}")
        self.function = names[name]

    def send(self, bodies: Sequence[str]) -> int:
        if inspect.iscoroutine(result := self.function(msgspec.json.decode(bodies[0]))):
            asyncio.run(result)
        return 1
