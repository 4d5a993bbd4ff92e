"""The dashboard: one module for each page, and a template of the same name."""

from collections.abc import Callable

from starlette.convertors import PathConvertor, register_url_convertor
from starlette.requests import Request
from starlette.routing import Route

from runmeter_web.pages import changes, console, jobs, logs, overview, run, runs
from runmeter_web.pages.shared import View, page, problem

__all__ = ["problem", "routes"]


class AnyText(PathConvertor):
    regex = "(?s:.*)"  # a name may hold a slash, or a line break


_PAGES: list[tuple[str, str, View]] = [
    ("/", "overview.html", overview.show),
    ("/runs", "runs.html", runs.show),
    ("/runs/{run:text}", "run.html", run.show),
    ("/explain/{run:text}", "explain.html", run.explanation),
    ("/jobs", "jobs.html", jobs.show_all),
    ("/jobs/{job:text}", "job.html", jobs.show_one),
    ("/logs", "logs.html", logs.show),
    ("/changes", "changes.html", changes.show),
    ("/sql", "console.html", console.show),
    ("/sql/{name}", "console.html", console.show),
    ("/dead-letters", "dead_letters.html", console.dead_letters),
    ("/export", "", console.export),
    ("/export/{name}", "", console.export),
]


def routes(is_signed_in: Callable[[Request], bool]) -> list[Route]:
    """Every page, for an app with `state.warehouse`. A visitor who is not signed in gets the form."""
    register_url_convertor("text", AnyText())
    return [page(path, template, view, is_signed_in) for path, template, view in _PAGES]
