"""How REDCap Custodian's rows are recognised."""

import re

from runmeter_sources.parsing.cells import NULLS
from runmeter_sources.parsing.delimited import TIME_CELL
from runmeter_sources.parsing.source import Dialect, RowKind, Source
from runmeter_sources.redcap.job_log import RedcapRows

_OFTEN_EMPTY = {"project", "instance"}


class _RedcapDialect(Dialect):
    nulls = NULLS | {"NA"}
    free_text = re.compile("jobsummarydata")

    def with_lost_cells(self, row: list[str], keys: list[str]) -> list[str]:
        if len(row) == len(keys) - 2 and _OFTEN_EMPTY.issubset(keys) and TIME_CELL.fullmatch(row[-1].strip()):
            given = iter(row)
            return ["" if key in _OFTEN_EMPTY else next(given) for key in keys]
        return super().with_lost_cells(row, keys)


REDCAP = Source(
    "redcap",
    "REDCap Custodian",
    "rcc_job_log as CSV, JSON Lines, INSERT statements or a table",
    row_kinds=(RowKind(("log_date", "script_name", "script_run_time", "job_duration", "level"), RedcapRows),),
    dialect=_RedcapDialect(),
)
