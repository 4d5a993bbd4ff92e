"""Search every run's log, and group failures by cause."""

from starlette.requests import Request

from runmeter_warehouse.reading.reader import Reader
from runmeter_web.pages.shared import Context
from runmeter_web.requests import filters, levels, words

PAGE = 100


def show(request: Request, reader: Reader) -> Context:
    chosen = filters(request, "log_search", "since", "until", "project", "job")
    chosen["words"] = words(request.query_params.get("q", ""))
    only_lines = {"levels": levels(request), **filters(request, "log_search", "before")}
    searching = any([chosen["words"], chosen["job"], *only_lines.values()])
    return {
        "lines": reader.query("log_search", **chosen, **only_lines, limit=PAGE) if searching else None,
        "causes": reader.query("failure_causes", **chosen),
        "choices": reader.query("run_filters")[0],
    }
