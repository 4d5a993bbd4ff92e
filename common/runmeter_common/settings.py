"""Settings from the environment, else from the nearest `.env` file."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from runmeter_common import env_file
from runmeter_schemas.codec import Format

Scope = Literal["send", "read", "admin"]

PREFIX = "RUNMETER_"
LOCAL_KAFKA = "local"
SCRAM = {"sasl.mechanism": "SCRAM-SHA-256"}
DEFAULT_PORT = 8470
DEFAULT_URL = f"http://127.0.0.1:{DEFAULT_PORT}"
# docs/settings.md describes each of these, and `runmeter doctor` points out any other.
KNOWN = (
    "HOME", "URL", "TOKEN", "KAFKA", "FORMAT", "SCHEMA_REGISTRY", "SPOOL_MB", "EXIT_WAIT",
    "PROJECT", "CONTEXT", "JOB_VERSION", "LEVEL", "DISABLED", "JOBS", "PARENT", "RUN_ID", "PROPAGATE",
    "JOURNALS", "KEEP_JOURNALS", "REPLAY",
    "CLICKHOUSE", "CLICKHOUSE_READER", "TIMEZONE", "RATE_LIMIT", "BANNER",
    "SEND_TOKEN", "READ_TOKEN", "ADMIN_TOKEN", "TLS_CERT", "TLS_KEY",
)  # fmt: skip
OPEN_ENDED = ("KAFKA_", "TIMEZONE_")


class SettingError(ValueError):
    """A setting cannot be used; the message names it and says what is allowed."""


class Settings:
    """The RUNMETER_* variables, by name without that prefix. An empty value counts as unset."""

    def __init__(self, values: Mapping[str, str]) -> None:
        self.values = dict(values)

    @classmethod
    def load(cls) -> "Settings":
        variables = {**env_file.load(PREFIX), **os.environ}
        return cls(
            {
                name[len(PREFIX) :]: value
                for name, value in variables.items()
                if name.startswith(PREFIX) and value
            }
        )

    def get(self, name: str) -> str | None:
        return self.values.get(name)

    def override(self, **values: str) -> "Settings":
        return Settings({name: value for name, value in {**self.values, **values}.items() if value})

    @property
    def home(self) -> Path:
        try:
            if home := self.get("HOME"):
                return Path(home).expanduser().absolute()
            import platformdirs

            return platformdirs.user_data_path("runmeter", appauthor=False).expanduser()
        except (OSError, RuntimeError) as error:  # the working folder was deleted, or the user has no home
            raise SettingError(f"RUNMETER_HOME must be set to an absolute path ({error})") from error

    @property
    def url(self) -> str:
        url = (self.get("URL") or DEFAULT_URL).rstrip("/")
        try:
            parts = urlsplit(url)
            if (
                parts.scheme in ("http", "https")
                and parts.hostname
                and parts.port != 0
                and not parts.username
            ):
                return url
        except ValueError:
            pass
        raise SettingError(f"RUNMETER_URL must look like {DEFAULT_URL}, with no user name or password")

    @property
    def format(self) -> Format:
        name = (self.get("FORMAT") or "json").lower()
        if name not in ("json", "avro"):
            raise SettingError(f"RUNMETER_FORMAT must be json or avro, not {name!r}")
        return "avro" if name == "avro" else "json"

    @property
    def kafka(self) -> dict[str, str] | None:
        """librdkafka's settings: RUNMETER_KAFKA_SASL_USERNAME gives `sasl.username`, and so on.

        This home's local Kafka, and no other broker, gets the login that is kept for it.
        """
        if not (servers := self.get("KAFKA")):
            return None
        passed = {
            name.removeprefix("KAFKA_").lower().replace("_", ".").replace("log.level", "log_level"): value
            for name, value in self.values.items()
            if name.startswith("KAFKA_")
        }
        config = {"bootstrap.servers": servers, **passed}
        named = {config["bootstrap.servers"], config.get("metadata.broker.list", servers)}
        named = {_one_loopback(name.strip().lower().split("://")[-1]) for name in named}
        if not (local := self.local_kafka) or not named <= {LOCAL_KAFKA, local.get("bootstrap.servers")}:
            return config
        replaced = ("sasl.", "security.", "metadata.broker.list")
        kept = {name: value for name, value in config.items() if not name.startswith(replaced)}
        return (
            kept | local | SCRAM
        )  # which reveals nothing to whoever takes the port while the broker is away

    @property
    def local_kafka_file(self) -> Path:
        return self.home / "kafka" / "client.properties"

    @property
    def local_kafka(self) -> dict[str, str]:
        """librdkafka's settings for this home's local Kafka. Empty if it has never run."""
        try:
            lines = self.local_kafka_file.read_text().splitlines()
        except (OSError, ValueError):
            return {}
        pairs = (line.partition("=") for line in lines if "=" in line and not line.startswith("#"))
        return {name.strip(): value.strip() for name, _, value in pairs}

    @property
    def destination(self) -> str:
        """Where events go, spelled one way. A spool belongs to one destination."""
        if servers := self.get("KAFKA"):
            return "kafka://" + ",".join(sorted(_one_loopback(name.strip()) for name in servers.split(",")))
        return _one_loopback(self.url)

    def token_file(self, scope: Scope) -> Path:
        """One token a line. The server accepts them all; clients use the first."""
        return self.home / "tokens" / scope

    @property
    def served_url_file(self) -> Path:
        """Names the server that the stored tokens belong to."""
        return self.home / "tokens" / "url"

    def token(self, scope: Scope) -> str | None:
        if token := self.get("TOKEN"):
            # Checked here, since the HTTP client's own complaint would quote it.
            if not (token.isascii() and token.strip().isprintable()):
                raise SettingError("RUNMETER_TOKEN must be one token, on one line")
            return token.strip()
        try:
            return self.server_tokens(scope)[0] if self.is_own_server else None
        except (OSError, IndexError):
            return None

    def server_tokens(self, scope: Scope) -> list[str]:
        """Those that this home's server accepts, newest first."""
        if given := self.get(f"{scope.upper()}_TOKEN"):
            return given.replace(",", " ").split()
        file = self.token_file(scope)
        return file.read_text().split() if file.exists() else []

    @property
    def is_own_server(self) -> bool:
        """Whether RUNMETER_URL is where this home's server last listened."""
        try:
            return _one_loopback(self.served_url_file.read_text().strip()) == _one_loopback(self.url)
        except (OSError, ValueError):
            return False


def _one_loopback(address: str) -> str:
    return address.replace("localhost:", "127.0.0.1:")
