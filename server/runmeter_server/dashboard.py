"""The dashboard's routes: its pages, and signing in to them."""

import re
from functools import partial

from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import BaseRoute, Route

from runmeter_server.gateway.bodies import read_body
from runmeter_server.sessions import Sessions, begin_session, end_session
from runmeter_server.tokens import Tokens
from runmeter_web import assets, pages
from runmeter_web.pages.shared import sign_in_form
from runmeter_web.rendering import HEADERS
from runmeter_web.requests import is_cross_origin

MAX_FORM_BYTES = 200_000


def routes(tokens: Tokens) -> list[BaseRoute]:
    sessions = Sessions(tokens)
    return [
        *pages.routes(sessions.is_signed_in),
        *assets.ROUTES,
        Route("/sign-in", partial(_sign_in_by_link, sessions)),
        Route("/sign-in", partial(_sign_in_by_token, tokens), methods=["POST"]),
        Route("/sign-out", _sign_out, methods=["POST"]),
    ]


def _sign_in_by_link(sessions: Sessions, request: Request) -> Response:
    code = request.query_params.get("code", "")
    response = RedirectResponse("/", 303, HEADERS)
    if token := sessions.redeem(code):
        begin_session(request, response, token)
    elif not sessions.is_signed_in(request):
        return sign_in_form(request, "/", "That link has been used or has expired." if code else "")
    return response


async def _sign_in_by_token(tokens: Tokens, request: Request) -> Response:
    _refuse_other_sites(request)
    form = QueryParams(await read_body(request, MAX_FORM_BYTES))
    token, destination = form.get("token", "").strip(), form.get("next", "")
    if not re.fullmatch(r"/(?![/\\])[!-~]*", destination):  # it must stay on this server
        destination = "/"
    if not tokens.allows(token, "read"):
        return sign_in_form(request, destination, "That is not the read token.")
    response = RedirectResponse(destination, 303, HEADERS)
    begin_session(request, response, token)
    return response


def _sign_out(request: Request) -> Response:
    _refuse_other_sites(request)
    response = RedirectResponse("/", 303, HEADERS)
    end_session(request, response)
    return response


def _refuse_other_sites(request: Request) -> None:
    if is_cross_origin(request):
        raise HTTPException(403, "this form was sent from another site")
