"""How Apache Hop's logs are recognised."""

import re
from functools import partial

from runmeter_sources.hop import folders
from runmeter_sources.hop.console import HopConsole
from runmeter_sources.hop.executions import HopExecutions
from runmeter_sources.hop.snapshots import HopSnapshots
from runmeter_sources.hop.text import PREFIX, as_printed
from runmeter_sources.parsing.reader import TextReader
from runmeter_sources.parsing.recognise import first_columns
from runmeter_sources.parsing.source import Catalog, Dialect, FileGroup, RowKind, Source
from runmeter_sources.parsing.translation import Translation

# execution.json holds every connection of the project.
_METADATA = re.compile(r'(?:metadataJson|executorXml)\\?"\s*:(?!\s*null).*', re.DOTALL)


class _HopDialect(Dialect):
    free_text = re.compile(r"\w+logging(?:text)?")


def _reader_for(line: str, head: str, out: Translation, catalog: Catalog) -> TextReader | None:
    # Under a header that lacks a column, Hop's lines are the inside of a logging row.
    if PREFIX.match(as_printed(line)) and not catalog.near_miss(first_columns(head)):
        return HopConsole(out)
    return None


HOP = Source(
    "hop",
    "Apache Hop",
    "Workflow and Pipeline Logging rows (JSON, CSV, tables), execution folders, hop-run logs",
    row_kinds=(
        RowKind(("loggingDate", "pipelineName", "pipelineLogChannelId"), HopSnapshots),
        RowKind(("loggingDate", "workflowName", "workflowLogChannelId"), HopSnapshots),
        RowKind(("executionType", "id", "name"), HopExecutions),
    ),
    dialect=_HopDialect(),
    reader_for=_reader_for,
    file_group=FileGroup(folders.members, folders.translate),
    writes_local_time=True,
    redact=partial(_METADATA.sub, "[Hop's metadata is left out]"),
)
