"""Tell from a row's columns which tool wrote it, and translate it."""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from runmeter_sources.hop.executions import HopExecutions
from runmeter_sources.hop.snapshots import HopSnapshots
from runmeter_sources.openlineage.events import LineageEvents
from runmeter_sources.parsing.cells import BadRow, Row, column_key
from runmeter_sources.redcap.job_log import RedcapRows
from runmeter_sources.talend.rows import TalendRows
from runmeter_sources.translation import TITLES, Translation


class Kind(NamedTuple):
    source: str
    columns: tuple[str, ...]  # those that it cannot do without; the first is the time of writing
    translator: Callable[[Translation], Callable[[Row], None]]


KINDS = (
    Kind("talend", ("moment", "pid", "job", "message_type"), TalendRows),
    Kind("talend", ("moment", "pid", "job", "count"), TalendRows),
    Kind("talend", ("moment", "pid", "job", "priority"), TalendRows),
    Kind("talend", ("moment", "pid", "job", "message", "duration"), TalendRows),
    Kind("hop", ("loggingDate", "pipelineName", "pipelineLogChannelId"), HopSnapshots),
    Kind("hop", ("loggingDate", "workflowName", "workflowLogChannelId"), HopSnapshots),
    Kind("hop", ("executionType", "id", "name"), HopExecutions),
    Kind("redcap", ("log_date", "script_name", "script_run_time", "job_duration", "level"), RedcapRows),
    Kind("openlineage", ("eventTime", "job"), LineageEvents),
    Kind("openlineage", ("eventTime", "dataset"), LineageEvents),
)


@lru_cache(maxsize=256)
def identify(columns: tuple[str, ...]) -> tuple[Kind | None, list[str]]:
    """The kind of row that has these columns, if any, and the columns' keys."""
    keys = [column_key(column) for column in columns]
    return next((kind for kind in KINDS if not _missing(kind, keys)), None), keys


def why_unknown(columns: Iterable[str], source: str | None = None) -> str | None:
    """What a row lacks, if it is meant as one of `source`'s or comes close to some kind."""
    keys = [column_key(column) for column in columns]
    if not (kinds := [kind for kind in KINDS if source in (None, kind.source)]):
        return None
    nearest = min(kinds, key=lambda kind: len(_missing(kind, keys)) / len(kind.columns))
    missing = _missing(nearest, keys)
    if source is None and len(nearest.columns) - len(missing) < 2:
        return None
    return f"a row of {TITLES[nearest.source]} needs {' and '.join(missing)}"


def _missing(kind: Kind, keys: list[str]) -> list[str]:
    return [column for column in kind.columns if column_key(column) not in keys]


class Rows:
    def __init__(self, out: Translation, source: str | None = None) -> None:
        """With a `source`, other tools' rows are refused."""
        self.out = out
        self.source = source
        self._translators: dict[object, Callable[[Row], None]] = {}

    def translate(self, row: Mapping[str, Any]) -> None:
        self.translate_values(tuple(row), row.values())

    def translate_values(self, columns: tuple[str, ...], values: Iterable[Any]) -> None:
        kind, keys = identify(columns)
        if kind is None or self.source not in (None, kind.source):
            raise BadRow(why_unknown(columns, self.source) or "its fields are those of no known tool")
        self.out.source = kind.source
        if kind.translator not in self._translators:
            self._translators[kind.translator] = kind.translator(self.out)
        self._translators[kind.translator](dict(zip(keys, values, strict=True)))
