"""The list of runs."""

from starlette.requests import Request

from runmeter_warehouse.reading import listing
from runmeter_warehouse.reading.reader import Reader
from runmeter_web.pages.shared import Context
from runmeter_web.requests import filters

FILTERS = ("since", "until", "project", "job", "context", "source", "status", "parent")


def show(request: Request, reader: Reader) -> Context:
    chosen = filters(request, "run_list", *FILTERS, "before", "before_id")
    runs = listing.newest_runs(reader, **chosen, limit=listing.PAGE + 1)
    has_more = len(runs) > listing.PAGE
    del runs[listing.PAGE :]
    listing.add_details(reader, runs)
    return {
        "runs": runs,
        "has_more": has_more,
        "choices": reader.query("run_filters")[0],
        "statuses": listing.STATUSES,
    }
