"""What `langgraph.json` points at: the graph, its saver, and an app that lists the threads."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.applications import Starlette
from starlette.middleware import Middleware

from chatkeep.environment import Environment
from chatkeep.studio.guard import OriginGuard
from chatkeep.studio.listing import Listing, following_erasures
from chatkeep.studio.threads import ServerSaver, shared

# The server may import this file once for each name, so they share through `shared`.
graph, _threads = shared()
app = Starlette(
    lifespan=lambda app: following_erasures(_threads),
    middleware=[
        Middleware(OriginGuard, Environment().origins.replace(",", " ").split()),
        Middleware(Listing, _threads),
    ],
)


@asynccontextmanager
async def checkpointer() -> AsyncIterator[ServerSaver]:
    yield ServerSaver(graph, _threads)
