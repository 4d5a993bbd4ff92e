"""The SQL console, dead letters, and any table as CSV."""

import io
from collections.abc import Sequence

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from runmeter_common.formatting import json_object, write_csv
from runmeter_warehouse import catalog
from runmeter_warehouse.connection import Row
from runmeter_warehouse.errors import QueryError
from runmeter_warehouse.reading.memory_budget import MAX_ROWS
from runmeter_warehouse.reading.reader import Reader
from runmeter_warehouse.reading.sandbox import run_sql
from runmeter_web.pages.shared import Context
from runmeter_web.rendering import HEADERS
from runmeter_web.requests import all_parameters, filters, is_cross_origin

SHOWN_ROWS = 500
DEAD_LETTERS = 50
VIEWS = ("runs", "steps", "meters", "logs", "changes", "dead_letters")


def show(request: Request, reader: Reader) -> Context:
    sql = request.query_params.get("q", "")
    if (name := request.path_params.get("name")) is not None:
        sql = catalog.inline(name, all_parameters(request, name))
    examples = {
        name: catalog.question_of(name) for name in catalog.named_queries() if name.startswith("example_")
    }
    context: Context = {"sql": sql, "examples": examples, "views": VIEWS, "answer": None, "error": None}
    # A link from another site fills the console in, and the reader decides whether to run it.
    if sql.strip() and not is_cross_origin(request):
        try:
            context["answer"] = run_sql(reader.warehouse, sql, reader.budget, limit=SHOWN_ROWS + 1)
        except QueryError as error:
            context |= {"error": str(error), "status_code": 400}
    return context | {"most": SHOWN_ROWS}


def dead_letters(request: Request, reader: Reader) -> Context:
    offset = filters(request, "recent_dead_letters", "offset")
    return {"dead_letters": reader.query("recent_dead_letters", **offset, limit=DEAD_LETTERS)}


def export(request: Request, reader: Reader) -> Response:
    """All of a panel's rows, or of a query's. Past the limit it fails, rather than leave some out."""
    if is_cross_origin(request):
        raise HTTPException(403, "an export must be started from the dashboard")
    rows: Sequence[Row]
    if (name := request.path_params.get("name")) is not None:
        parameters = all_parameters(request, name)
        if parameters.get("limit", 0) is None:
            parameters["limit"] = MAX_ROWS + 1
        rows = reader.query(name, **parameters)
    else:
        name = "query"
        rows = run_sql(reader.warehouse, request.query_params.get("q", ""), reader.budget).data
    if name == "run_records":
        reader.budget.spend(sum(row["record"].count(",") + 1 for row in rows), 0)
        rows = [json_object(row["record"]) for row in rows]
    write_csv(rows, text := io.StringIO())
    headers = HEADERS | {"Content-Disposition": f'attachment; filename="{name}.csv"'}
    # Without the byte order mark, Excel does not read the file as UTF-8.
    return Response(text.getvalue().encode("utf-8-sig"), 200, headers, "text/csv")
