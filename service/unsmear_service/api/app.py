"""The ASGI application: guards, routes, pages and the shape of errors."""

import mimetypes
from functools import partial
from http import HTTPStatus
from importlib.metadata import version
from pathlib import Path

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect

from unsmear_client.protocol.rest import Health, Problem
from unsmear_service.api import asyncapi, routes
from unsmear_service.api.guards import BodyLimit, Guards, refusal_response
from unsmear_service.blame import field_at_fault
from unsmear_service.cluster.node import Node
from unsmear_service.refusal import RefusalError, describe
from unsmear_service.settings import ServerSettings, listed
from unsmear_service.viewing.viewers import Viewers

_STATIC = Path(__file__).parents[1] / "static"
_API_DOCS = Path(__file__).with_name("apidocs")
_POLICY = "default-src 'self'; img-src 'self' data: blob:; frame-ancestors 'none'"
# On Windows these come from the registry, where programs leave types that a browser refuses.
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}

pages = APIRouter()


def create_app(node: Node, settings: ServerSettings, token: str | None) -> FastAPI:
    """The application for a node that is open."""
    app = FastAPI(
        title="unsmear",
        version=version("unsmear"),
        description="A streaming adaptive equalizer. The `stream` and `watch` sockets are in `/asyncapi.json`.",
        docs_url=None,  # FastAPI's own pages run scripts from another site, which could read the token
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers={RefusalError: _refuse, RequestValidationError: _refuse, ClientDisconnect: _refuse},
    )
    for suffix, media_type in _MEDIA_TYPES.items():
        mimetypes.add_type(media_type, suffix)
    app.state.node = node
    app.state.viewers = Viewers(node, settings.max_viewers)
    app.include_router(routes.router)
    app.include_router(pages)
    app.mount("/static", StaticFiles(directory=_STATIC, follow_symlink=True))
    app.mount("/docs", StaticFiles(directory=_API_DOCS, packages=[("fastapi_swagger", "resources")]))

    app.add_middleware(BodyLimit)
    app.add_middleware(Guards, settings=settings, token=token)
    if origins := listed(settings.allowed_origins):
        app.add_middleware(CORSMiddleware, allow_origins=origins, allow_methods=["*"], allow_headers=["*"])
    return app


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError) and isinstance(error.body, bytes) and error.body:
        error = RefusalError(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "send the body with Content-Type: application/json")
    if isinstance(error, RequestValidationError):
        faults = ({**fault, "loc": fault["loc"][1:] or fault["loc"]} for fault in error.errors())
        model, field = routes.BODIES.get(request.scope["route"].name), None
        if model and isinstance(error.body, dict):
            field = await request.app.state.node.workers.build(
                partial(field_at_fault, model.model_validate, error.body)
            )
        error = RefusalError(HTTPStatus.UNPROCESSABLE_ENTITY, describe(faults), field)
    if not isinstance(error, RefusalError):
        error = RefusalError(HTTPStatus.BAD_REQUEST, "the request was cut short")
    return refusal_response(error)


@pages.get("/", include_in_schema=False)
async def dashboard() -> Response:
    return FileResponse(_STATIC / "index.html", headers={"Content-Security-Policy": _POLICY})


@pages.get("/docs", include_in_schema=False)
async def api_docs() -> Response:
    policy = f"{_POLICY}; style-src 'self' 'unsafe-inline'"
    return FileResponse(_API_DOCS / "index.html", headers={"Content-Security-Policy": policy})


@pages.get("/asyncapi.json", include_in_schema=False)
def describe_sockets(request: Request) -> asyncapi.Json:
    return asyncapi.document(request.url.netloc, request.url.is_secure)


@pages.get("/healthz", responses={503: {"model": Problem, "description": "The store cannot be reached."}})
async def health(node: routes.ThisNode) -> Health:
    """Needs no token. A node whose store is only full stays in service, so that sessions can be deleted."""
    if node.sweeper.store_fault is not None:
        raise RefusalError(HTTPStatus.SERVICE_UNAVAILABLE, "the store cannot be reached")
    return Health(status="unsaved" if node.sweeper.is_unsaved else "ok")


@pages.get("/metrics", response_class=PlainTextResponse)
async def metrics() -> Response:
    """This node's figures, for Prometheus."""
    return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)
