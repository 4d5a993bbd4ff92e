"""The dashboard's routes."""

from starlette.routing import BaseRoute

from runmeter_server.tokens import Tokens
from runmeter_web import assets, pages


def routes(tokens: Tokens) -> list[BaseRoute]:
    return [*pages.ROUTES, *assets.ROUTES]
