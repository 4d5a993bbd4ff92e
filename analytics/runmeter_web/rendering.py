"""Templates, and the filters that they use. Everything is escaped, and no page may run inline code."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
import msgspec
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse

from runmeter_common import formatting
from runmeter_schemas.levels import LEVELS
from runmeter_warehouse.reading.reader import Rows
from runmeter_web import assets, drawing

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_PAGING = ("limit", "offset", "depth", "before", "before_id")


def render(request: Request, template: str, context: Mapping[str, Any], status: int = 200) -> HTMLResponse:
    shared = {"request": request, "banner": request.app.state.warehouse.settings.banner}
    return HTMLResponse(_templates.get_template(template).render({**shared, **context}), status, HEADERS)


def link(path: str, /, **query: Any) -> str:
    pairs = [
        (name, item.isoformat().replace("+00:00", "Z") if isinstance(item, datetime) else item)
        for name, value in query.items()
        for item in (value if isinstance(value, list | tuple) else [value])
        if item is not None and item != ""
    ]
    return f"{path}?{urlencode(pairs, safe=':')}" if pairs else path


def here(request: Request, /, **changes: Any) -> str:
    """This page's address, with some of its parameters changed or, given None, removed."""
    query = {name: request.query_params.getlist(name) for name in request.query_params}
    return link(quote(request.scope["path"]), **query | changes)


def run_url(run_id: str, **query: Any) -> str:
    return link(f"/runs/{quote(run_id, safe='')}", **query)


def job_url(row: Mapping[str, Any]) -> str:
    return link(f"/jobs/{quote(row['job'], safe='')}", project=row.get("project"))


def sql_url(rows: Rows) -> str:
    return link(f"/sql/{rows.name}", **rows.parameters)


def csv_url(rows: Rows) -> str:
    whole = {name: value for name, value in rows.parameters.items() if name not in _PAGING}
    return link(f"/export/{rows.name}", **whole)


def when(moment: datetime | None, style: str = "minute") -> Markup:
    """In UTC, until the browser rewrites it in the viewer's zone."""
    if moment is None:
        return Markup()
    moment = moment.astimezone(UTC)
    tag = Markup('<time datetime="{}" data-style="{}">{}</time>')
    return tag.format(moment.isoformat(timespec="milliseconds"), style, f"{moment:%Y-%m-%d %H:%M:%S} UTC")


def cell(value: object) -> str:
    """A value of the user's, as a table shows it."""
    return value if isinstance(value, str) else "" if value is None else msgspec.json.encode(value).decode()


def clip(text: str | None, most: int) -> str:
    text = text or ""
    return text if len(text) <= most else f"{text[:most]}…"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("runmeter_web"),
    autoescape=True,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
    undefined=jinja2.StrictUndefined,
    finalize=lambda value: "" if value is None else value,
)
_templates.globals.update(
    {
        function.__name__: function
        for function in (link, here, run_url, job_url, sql_url, csv_url, drawing.gauge)
    },
    asset=assets.url_of,
    STATUS_ICONS=formatting.STATUS_ICONS,
    LEVELS=LEVELS,
)
_templates.filters.update(
    {function.__name__: function for function in (when, cell, clip, count)},
    completeness=formatting.completeness,
    duration=formatting.duration_text,
    fields=formatting.json_object,
    json=lambda value: msgspec.json.encode(value).decode(),
    number=lambda value: "" if value is None else f"{value:,}",
    percent=formatting.percent,
    share=formatting.share_text,
    short=formatting.short_id,
    signed=formatting.signed_duration,
)
