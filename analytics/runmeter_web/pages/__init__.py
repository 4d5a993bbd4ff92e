"""The dashboard: one module for each page, and a template of the same name."""

from starlette.convertors import PathConvertor, register_url_convertor
from starlette.routing import Route

from runmeter_web.pages import changes, console, jobs, logs, overview, run, runs, sign_in
from runmeter_web.pages.shared import page, problem

__all__ = ["ROUTES", "problem"]


class AnyText(PathConvertor):
    regex = "(?s:.*)"  # a name may hold a slash, or a line break


register_url_convertor("text", AnyText())

ROUTES = [
    page("/", "overview.html", overview.show),
    page("/runs", "runs.html", runs.show),
    page("/runs/{run:text}", "run.html", run.show),
    page("/explain/{run:text}", "explain.html", run.explanation),
    page("/jobs", "jobs.html", jobs.show_all),
    page("/jobs/{job:text}", "job.html", jobs.show_one),
    page("/logs", "logs.html", logs.show),
    page("/changes", "changes.html", changes.show),
    page("/sql", "console.html", console.show),
    page("/sql/{name}", "console.html", console.show),
    page("/dead-letters", "dead_letters.html", console.dead_letters),
    page("/export", "", console.export),
    page("/export/{name}", "", console.export),
    Route("/sign-in", sign_in.by_link),
    Route("/sign-in", sign_in.by_token, methods=["POST"]),
    Route("/sign-out", sign_in.leave, methods=["POST"]),
]
