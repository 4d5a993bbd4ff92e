"""Real Chromium, signed in as a user would sign in."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

PATIENCE_MS = 60_000


@contextmanager
def chromium():
    """Leave it before a test starts an event loop: Playwright keeps one running in this thread."""
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not program:
        pytest.skip("Chromium is not installed (`sudo apt install chromium`)")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@contextmanager
def visit(browser, server, signed_in=True, **options):
    """A new visitor's page. A script error, a broken content policy or a request elsewhere fails it."""
    with browser.new_context(base_url=server.url, locale="en-GB", **options) as context:
        context.set_default_timeout(PATIENCE_MS)
        faults = []
        context.on("weberror", lambda error: faults.append(error.error))
        context.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
        context.on(
            "request", lambda sent: sent.url.startswith("http://127.0.0.1:") or faults.append(sent.url)
        )
        if signed_in:
            context.request.get(
                server.request("/api/v1/sign-in-link", scope="read")[1]["path"], max_redirects=0
            )
        yield context.new_page()
        assert not faults
