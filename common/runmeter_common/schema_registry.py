"""Confluent Schema Registry: a zero byte and a schema's id take the place of its fingerprint."""

import base64
import math
import time
from typing import Any
from urllib.parse import unquote, urlsplit

import msgspec

from runmeter_common import http_client
from runmeter_common.settings import Settings
from runmeter_schemas import topics
from runmeter_schemas.codec import AVRO_MARKER, AVRO_SCHEMA_PATH, REGISTRY_MARKER, avro_prefix

SUBJECT = f"{topics.EVENTS}-value"
TIMEOUT_S = 10
_NO_SUCH_SCHEMA = 40403


class SchemaRegistry:
    """Methods raise ServerError when the registry gives no usable answer."""

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        self.url = url.rstrip("/")
        self.headers = {"Content-Type": "application/vnd.schemaregistry.v1+json"}
        if parts.username:
            login = unquote(f"{parts.username}:{parts.password or ''}").encode()
            self.headers["Authorization"] = f"Basic {base64.b64encode(login).decode()}"
        self._prefix = b""

    @classmethod
    def of(cls, settings: Settings) -> "SchemaRegistry | None":
        return cls(settings.schema_registry) if settings.schema_registry else None

    def frame(self, payload: bytes, deadline: float = math.inf) -> bytes:
        """An Avro message in the registry's framing. Anything else is returned as it is.

        The registry is not waited for past `deadline`, by `time.monotonic`.
        """
        if not (payload.startswith(AVRO_MARKER) and payload.startswith(avro_prefix())):
            return payload
        if not self._prefix:
            self._prefix = REGISTRY_MARKER + self._own_id(deadline).to_bytes(4, "big")
        return self._prefix + payload[len(avro_prefix()) :]

    def schema(self, schema_id: int) -> dict[str, Any] | None:
        """None only if the registry itself says that it has no such schema."""
        answer = self._request(f"/schemas/ids/{schema_id}", None, "schema", missing=(_NO_SUCH_SCHEMA,))
        return answer if "schema" in answer else None

    def _own_id(self, deadline: float) -> int:
        """Looked up first, since job hosts are often not allowed to register schemas."""
        body = msgspec.json.encode({"schema": AVRO_SCHEMA_PATH.read_text()})
        answer = self._request(f"/subjects/{SUBJECT}", body, "id", (40401, _NO_SUCH_SCHEMA), deadline)
        if "id" not in answer:
            answer = self._request(f"/subjects/{SUBJECT}/versions", body, "id", (), deadline)
        return int(answer["id"])

    def _request(
        self, path: str, body: bytes | None, wanted: str, missing: tuple[int, ...], deadline: float = math.inf
    ) -> dict[str, Any]:
        timeout = max(0.001, min(TIMEOUT_S, deadline - time.monotonic()))
        with http_client.exchange(self.url, path, self.headers, body, timeout) as response:
            try:
                answer = msgspec.json.decode(response.read(), type=dict[str, Any])
            except msgspec.DecodeError:
                answer = {}
        if wanted not in answer and answer.get("error_code") not in missing:
            said = answer.get("message", response.reason)
            raise http_client.ServerError(
                f"the schema registry answered {response.status}: {said}", response.status
            )
        return answer
