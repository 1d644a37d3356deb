"""The page's server: static files, and a JSON request for each action."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import ValidationError, validate_call
from pydantic_core import from_json
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from chatkeep import ChatkeepError, UsageError
from chatkeep.web import jobs, views
from chatkeep.web.actions import ACTIONS
from chatkeep.web.guard import Guard
from chatkeep.web.service import Service

_LARGEST_REQUEST = 40_000_000


def create_app(service: Service, secret: str, port: int) -> Starlette:
    def route_of(action: Callable[..., Any]) -> Route:
        checked = validate_call(config={"arbitrary_types_allowed": True})(action)

        async def endpoint(request: Request) -> Response:
            return JSONResponse(await run_in_threadpool(checked, service, **await _fields(request)))

        return Route(f"/api/{action.__name__}", endpoint, methods=["POST"])

    async def reply(request: Request) -> Response:
        return jobs.reply(service, jobs.Input(**await _fields(request)))

    async def upload(request: Request) -> Response:
        return await jobs.upload(service, request)

    return Starlette(
        routes=[
            *map(route_of, ACTIONS),
            Route("/api/reply", reply, methods=["POST"]),
            Route("/api/import", upload, methods=["POST"]),
            Mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True)),
        ],
        middleware=[Middleware(Guard, secret, port)],
        exception_handlers={ChatkeepError: _explain, ValidationError: _explain},
    )


async def _fields(request: Request) -> dict[str, Any]:
    if int(request.headers.get("content-length", 0)) > _LARGEST_REQUEST:
        raise UsageError(f"The message is too large. The limit is {_LARGEST_REQUEST // 10**6} MB.")
    try:
        return dict(from_json(await request.body()))
    except (ValueError, TypeError):
        raise UsageError("The request must be a JSON object.") from None


def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, ValidationError):
        problem = error.errors()[0]
        error = UsageError(f"{problem['loc'][0]}: {problem['msg']}.")
    return JSONResponse(views.failure(error), 400 if isinstance(error, UsageError) else 503)
