"""Where alerts and notices go. Making a destination checks its settings, and connects to nothing."""

import asyncio
import importlib
import inspect
import os
import runpy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import msgspec

from runmeter_common.formatting import one_line
from runmeter_common.senders import DeliveryError, KafkaSender
from runmeter_common.settings import SettingError, Settings
from runmeter_watch.config import Subscription
from runmeter_watch.delivery.secrets import Secrets

TIMEOUT_S = 15

Failures = dict[int, str]  # permanent ones: their causes, by the index of the body


class Rejected(Exception):
    """The destination did not take something, and that may be the fault of either."""


class Destination(ABC):
    resolves = False  # the end of an incident closes something there, and tells nobody
    takes_resolutions = True
    one_at_a_time = False

    def __init__(self, settings: Settings, place: str) -> None:
        self.place = place
        self.secrets = Secrets(settings, place)

    def batch_size(self, bodies: Sequence[str]) -> int:
        """How many of the first go in one `send`."""
        return 1 if self.one_at_a_time else len(bodies)

    @abstractmethod
    def send(self, bodies: Sequence[str]) -> Failures:
        """Deliver all but those that it returns, which will never be taken. May block.

        Raises DeliveryError if the whole destination is at fault, and anything else if a body may be.
        """

    def explain(self, error: BaseException) -> str:
        kind = "" if isinstance(error, DeliveryError | Rejected) else f"{type(error).__name__}: "
        return self.scrub(f"{kind}{error}")

    def scrub(self, text: str) -> str:
        return one_line(self.secrets.scrub(text.encode(errors="replace").decode()), 300)

    @contextmanager
    def outage_on(self, kind: type[Exception]) -> Iterator[None]:
        try:
            yield
        except kind as error:
            raise DeliveryError(self.explain(error)) from None


def check_status(status: int | None, cause: str, count: int = 1) -> Failures:
    """What `send` returns or raises, once a request with `count` bodies has had this HTTP status."""
    if status and 200 <= status < 300:
        return {}
    if status in (413, 422) and count == 1:
        return {0: cause}
    raise (Rejected if status in (400, 413, 422) else DeliveryError)(cause)


class _Keys(msgspec.Struct):
    id: str
    run_id: str


class Topic(Destination):
    def __init__(self, settings: Settings, place: str, config: Subscription) -> None:
        super().__init__(settings, place)
        if not settings.kafka:
            raise SettingError(f"{place}.kafka needs Kafka: give --kafka, or set RUNMETER_KAFKA")
        self.settings = settings
        self.topic = str(config.kafka)
        self.sender: KafkaSender | None = None

    def send(self, bodies: Sequence[str]) -> Failures:
        self.sender = self.sender or KafkaSender(self.settings, TIMEOUT_S)
        keyed = [{"key": msgspec.json.decode(body, type=_Keys).run_id, "value": body} for body in bodies]
        return self.sender.publish(self.topic, keyed)


class File(Destination):
    def __init__(self, settings: Settings, place: str, config: Subscription) -> None:
        super().__init__(settings, place)
        self.path = settings.home / os.path.expanduser(self.secrets.expand("file", str(config.file)))  # noqa: PTH111

    def send(self, bodies: Sequence[str]) -> Failures:
        with self.outage_on(OSError):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a+b") as file:  # opened each time, so that it can be rotated
                file.seek(max(0, file.tell() - 1))
                torn = file.read(1) not in (b"", b"\n")  # by a crash: the next line must not be joined to it
                file.write(b"\n" * torn + "".join(f"{body}\n" for body in bodies).encode())
                file.flush()
                os.fsync(file.fileno())
        return {}


class Webhook(Destination):
    one_at_a_time = True

    def __init__(self, settings: Settings, place: str, config: Subscription) -> None:
        import requests  # slow to import

        super().__init__(settings, place)
        self.url = self.secrets.secret("webhook", str(config.webhook))
        self.session = requests.Session()
        self.session.headers["Content-Type"] = "application/json"
        for name, value in config.headers.items():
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

    def send(self, bodies: Sequence[str]) -> Failures:
        [body] = bodies
        key = {"Idempotency-Key": msgspec.json.decode(body, type=_Keys).id}
        with self.outage_on(OSError):  # as all the errors of `requests` are
            # A redirect would turn the POST into a GET, which would succeed and deliver nothing.
            answer = self.session.post(
                self.url, body.encode(), headers=key, timeout=TIMEOUT_S, allow_redirects=False
            )
        return check_status(answer.status_code, f"it answered {answer.status_code} {answer.reason}")


class Function(Destination):
    one_at_a_time = True

    def __init__(self, settings: Settings, place: str, config: Subscription) -> None:
        super().__init__(settings, place)
        source, _, name = str(config.function).rpartition(":")
        try:
            is_file, path = source.endswith(".py"), str(settings.home / source)
            names = runpy.run_path(path) if is_file else vars(importlib.import_module(source))
        except Exception as error:
            raise SettingError(f"{place}.function could not be loaded: {self.explain(error)}") from None
        if not callable(names.get(name)):
            raise SettingError(f"{place}.function must name a function, and {source} has none called {name}")
        self.function = names[name]

    def send(self, bodies: Sequence[str]) -> Failures:
        [body] = bodies
        try:
            if inspect.iscoroutine(result := self.function(msgspec.json.decode(body))):
                asyncio.run(result)
        except BaseException as error:  # it may also call sys.exit
            raise Rejected(self.explain(error)) from None
        return {}
