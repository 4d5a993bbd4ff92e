"""Signing in and out."""

import re

from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from runmeter_server.gateway.bodies import read_body
from runmeter_web.pages.shared import sign_in_form
from runmeter_web.rendering import HEADERS
from runmeter_web.requests import is_cross_origin
from runmeter_web.sessions import sessions_of

MAX_FORM_BYTES = 200_000


def by_link(request: Request) -> Response:
    sessions, code = sessions_of(request.app.state.tokens), request.query_params.get("code", "")
    response = RedirectResponse("/", 303, HEADERS)
    if token := sessions.redeem(code):
        sessions.begin(request, response, token)
    elif not sessions.admits(request):
        return sign_in_form(request, "/", "That link has been used or has expired." if code else "")
    return response


async def by_token(request: Request) -> Response:
    _refuse_other_sites(request)
    form = QueryParams(await read_body(request, MAX_FORM_BYTES))
    token, destination = form.get("token", "").strip(), form.get("next", "")
    if not re.fullmatch(r"/(?![/\\])[!-~]*", destination):  # it must stay on this server
        destination = "/"
    if not request.app.state.tokens.allows(token, "read"):
        return sign_in_form(request, destination, "That is not the read token.")
    response = RedirectResponse(destination, 303, HEADERS)
    sessions_of(request.app.state.tokens).begin(request, response, token)
    return response


def leave(request: Request) -> Response:
    _refuse_other_sites(request)
    response = RedirectResponse("/", 303, HEADERS)
    sessions_of(request.app.state.tokens).end(request, response)
    return response


def _refuse_other_sites(request: Request) -> None:
    if is_cross_origin(request):
        raise HTTPException(403, "this form was sent from another site")
