"""Styles and scripts. An address changes with its content, so browsers keep each for good."""

from functools import cache
from pathlib import Path

import xxhash
from starlette.middleware.gzip import GZipMiddleware
from starlette.responses import Response
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

FOLDER = Path(__file__).with_name("static")


class _ImmutableFiles(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers["Cache-Control"] = "public, max-age=31536000, immutable"
        return response


@cache
def url_of(name: str) -> str:
    return f"/static/{name}?v={xxhash.xxh32_hexdigest((FOLDER / name).read_bytes())}"


ROUTES = [Mount("/static", GZipMiddleware(_ImmutableFiles(directory=FOLDER), compresslevel=4))]
