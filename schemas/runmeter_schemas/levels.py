"""Log levels, and the numbers that Talend has for them."""

from typing import get_args

from runmeter_schemas.events import Level

LEVELS: tuple[Level, ...] = get_args(Level)  # from the least severe
TALEND_PRIORITIES: dict[int | None, Level] = {
    1: "trace",
    2: "debug",
    3: "info",
    4: "warning",
    5: "error",
    6: "critical",
}
