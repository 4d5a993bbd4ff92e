"""What `runmeter doctor` checks on this host, and whom it asks for the rest."""

import difflib
import ipaddress
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import get_args
from urllib.parse import urlsplit

import msgspec

from runmeter._delivery import disk_usage, segments
from runmeter_cli import own_store, spools
from runmeter_common import extras, http_client, senders
from runmeter_common.diagnosis import Diagnosis
from runmeter_common.schema_registry import SchemaRegistry
from runmeter_common.settings import KNOWN, LOCAL_KAFKA, OPEN_ENDED, PREFIX, Scope, SettingError, Settings

_WAIT_S = 10
_STUCK_S = 300
_SHORTEST_TOKEN = 20


def check_all(settings: Settings) -> Iterator[Diagnosis]:
    findings = list(_check_settings(settings))
    yield from findings or [Diagnosis("settings", "ok", f"home is {settings.home}")]
    if any(finding.status == "problem" for finding in findings):
        return
    yield from _check_spool(settings)
    yield from _check_registry(settings)
    answers = False
    # A job host that publishes to Kafka, or a worker's host, may have no server to ask.
    if settings.url_is_set or settings.is_own_server or not settings.kafka:
        yield (server := _check_server(settings))
        answers = server.status == "ok"
    if answers and (findings := _ask_server(settings)):
        yield from findings
    elif own_store.exists(settings) and (settings.clickhouse or not answers):
        yield from _check_own_store(settings)
    elif settings.kafka:
        from runmeter_server.doctor.kafka import check_kafka

        yield from check_kafka(settings)


def _check_settings(settings: Settings) -> Iterator[Diagnosis]:
    for name, value in sorted(settings.values.items()):
        if name not in KNOWN and not name.startswith(OPEN_ENDED):
            guess = "".join(f". Is it {PREFIX}{near}?" for near in difflib.get_close_matches(name, KNOWN, 1))
            yield Diagnosis("settings", "warning", f"{PREFIX}{name} is not a setting{guess}")
        elif name.endswith("_TOKEN") and name in KNOWN and len(value) < _SHORTEST_TOKEN:
            yield Diagnosis("settings", "warning", f"{PREFIX}{name} is short enough to guess")
    if problems := _setting_problems(settings):
        yield from (Diagnosis("settings", "problem", problem) for problem in problems)
        return
    url = urlsplit(settings.url)
    if url.scheme == "http" and not _is_loopback(url.hostname or ""):
        yield Diagnosis(
            "settings", "warning", "RUNMETER_URL is not https, so tokens cross the network in clear"
        )
    for path in map(settings.token_file, get_args(Scope)):
        if (
            os.name == "posix"
            and os.access(path, os.F_OK)
            and path.stat().st_mode & path.parent.stat().st_mode & 0o044
        ):
            yield Diagnosis("settings", "warning", f"other users may read {path}")


def _setting_problems(settings: Settings) -> list[str]:
    if not settings.problems:
        try:
            _ = settings.home  # the default one may not be found
            extras.require_for(settings)
        except SettingError as error:
            return [str(error)]
    return list(settings.problems.values())


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _check_spool(settings: Settings) -> Iterator[Diagnosis]:
    folder = segments.folder_for(settings)
    nearest = next(path for path in (folder, *folder.parents) if os.access(path, os.F_OK))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        yield Diagnosis("spool", "problem", f"cannot write in {nearest}, so events wait only in memory")
        return
    found = [
        Diagnosis("spool", "warning", text)
        for spool, destination in spools.of_home(settings).items()
        for text in _spool_troubles(spool, destination)
    ]
    yield from found or [Diagnosis("spool", "ok", f"{disk_usage.count(folder):,} bytes waiting")]


def _spool_troubles(folder: Path, destination: str) -> Iterator[str]:
    waiting = segments.listing(folder)
    if unreadable := [path for path in waiting if _is_unreadable(path)]:
        yield f"{len(unreadable):,} file(s) cannot be read, and so cannot be shipped, such as {unreadable[0]}"
    if _is_stuck(sorted(set(waiting).difference(unreadable))):
        size = disk_usage.count(folder)
        yield f"about {size:,} bytes wait for {destination}: run `runmeter flush` with that destination"
    if kept := spools.describe_set_aside(folder):
        yield kept


def _is_unreadable(path: Path) -> bool:
    return not (path.is_file() and os.access(path, os.R_OK)) and os.access(path, os.F_OK)


def _is_stuck(waiting: list[Path]) -> bool:
    for segment in waiting:
        with suppress(FileNotFoundError):
            return time.time() - segment.stat().st_mtime > _STUCK_S
    return False


def _check_registry(settings: Settings) -> Iterator[Diagnosis]:
    if registry := SchemaRegistry.of(settings):
        try:
            registry.schema(1)
            yield Diagnosis("schema registry", "ok", "it answers")
        except http_client.ServerError as error:
            yield Diagnosis("schema registry", "problem", str(error))


def _check_server(settings: Settings) -> Diagnosis:
    try:
        http_client.request(settings, "send", "/healthz", timeout=_WAIT_S)
        senders.HttpSender(settings, _WAIT_S).check()
    except (http_client.ServerError, senders.DeliveryError) as error:
        if error.status != 403:
            return Diagnosis("server", "problem", str(error))
        return Diagnosis("server", "ok", f"{settings.url} knows this token, which is not for sending")
    return Diagnosis("server", "ok", f"{settings.url} takes events from this host")


def _ask_server(settings: Settings) -> list[Diagnosis]:
    """Nothing, without the admin token."""
    try:
        answer = http_client.request(settings, "admin", "/api/v1/doctor", body=b"{}")
    except http_client.ServerError as error:
        return [] if error.status in (401, 403) else [Diagnosis("server", "problem", str(error))]
    return msgspec.convert(answer, list[Diagnosis])


def _check_own_store(settings: Settings) -> list[Diagnosis]:
    from runmeter_server.doctor.server import check_server

    try:
        with own_store.opened(
            settings.override(KAFKA="") if settings.kafka_servers == LOCAL_KAFKA else settings
        ) as store:
            return check_server(store)
    except SettingError as error:
        return [Diagnosis("ClickHouse", "problem", str(error))]
