"""Which run changed this record?"""

from starlette.requests import Request

from runmeter_warehouse.reading.reader import Reader
from runmeter_web.pages.shared import Context
from runmeter_web.requests import filters

PAGE = 50


def show(request: Request, reader: Reader) -> Context:
    chosen = filters(request, "change_search", "object", "field", "value", "since", "until", "offset")
    searching = chosen["object"] or chosen["field"] or chosen["value"]
    return {
        "changes": reader.query("change_search", **chosen, limit=PAGE) if searching else None,
        "objects": reader.query("changed_objects"),
    }
