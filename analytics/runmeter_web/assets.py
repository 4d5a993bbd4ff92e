"""Styles and scripts. An address changes with its content, so browsers keep each for good."""

import gzip
import re
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

import xxhash
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


def url_of(name: str) -> str:
    return f"/static/{name}?v={_version(name)}"


@cache
def plotly_style_ids() -> list[str]:
    """Unless an element has each of these ids, plotly adds inline styles, which the policy refuses."""
    bundled = re.findall(rb'getElementById\("([0-9a-f]{64})"\)', _files()["plotly.min.js"].read_bytes())
    return ["plotly.js-style-global", *(one.decode() for one in bundled)]


def serve(request: Request) -> Response:
    if (name := request.path_params["name"]) not in _files():
        raise HTTPException(404)
    headers = {"Cache-Control": "public, max-age=31536000, immutable", "Vary": "Accept-Encoding"}
    kind = TYPES[Path(name).suffix]
    if "gzip" in request.headers.get("accept-encoding", ""):
        return Response(_compressed(name), 200, headers | {"Content-Encoding": "gzip"}, kind)
    return Response(_files()[name].read_bytes(), 200, headers, kind)


@cache
def _files() -> dict[str, Path]:
    plotly = Path(str(distribution("plotly").locate_file("plotly/package_data/plotly.min.js")))
    return {path.name: path for path in [plotly, *Path(__file__).with_name("static").iterdir()]}


@cache
def _version(name: str) -> str:
    return xxhash.xxh32_hexdigest(_files()[name].read_bytes())


@cache
def _compressed(name: str) -> bytes:
    return gzip.compress(_files()[name].read_bytes(), 4)


ROUTES = [Route("/static/{name}", serve)]
