"""The dev server's list of threads. It knows only those that it has been told of."""

import asyncio
import json
import logging
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from langgraph_sdk import get_client
from langgraph_sdk.errors import NotFoundError
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from chatkeep.concurrency import in_thread
from chatkeep.memory.history import ThreadInfo
from chatkeep.storage import threads, tombstones
from chatkeep.studio.guard import is_in_process
from chatkeep.studio.threads import GRAPH_ID, ThreadIds, server_id

logger = logging.getLogger(__name__)

_THREAD_PATH = re.compile(r"/threads/([0-9a-f-]{36})(/.*)?")
_CHECK_SECONDS = 2
_LARGEST_PAGE = 1000
_FILTERS = ("ids", "status", "values", "extract")


class Listing:
    """Answers a plain search from the database, and tells the server of each thread in use."""

    def __init__(self, app: ASGIApp, ids: ThreadIds) -> None:
        self._app, self._ids = app, ids

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http" and not is_in_process(scope):
            if used := _THREAD_PATH.fullmatch(scope["path"]):
                await self._register(used[1])
            elif (scope["method"], scope["path"]) == ("POST", "/threads/search"):
                body = await Request(scope, receive).body()
                receive = _replaying(body, receive)
                if (search := _plain_search(body)) is not None:
                    app = JSONResponse(await self._page(search), headers=_for_origin(scope))
        await app(scope, receive, send)

    async def _register(self, uuid: str) -> None:
        ids = self._ids
        async with ids.changing:
            if uuid not in ids.marks:
                name, mark = await in_thread(_mark, ids, uuid)
                if mark[0]:
                    metadata = {"graph_id": GRAPH_ID, "thread_name": name}
                    await _server().create(
                        thread_id=uuid, metadata=metadata, if_exists="do_nothing"
                    )
                ids.marks[uuid] = mark

    async def _page(self, search: dict[str, Any]) -> list[Any]:
        ids, start = self._ids, search.get("offset") or 0
        end = start + (search.get("limit") or 10)
        stored = await in_thread(ids.memory.threads, ids.user_id, limit=end)
        known = {t["thread_id"]: t for t in await _server().search(limit=_LARGEST_PAGE)}
        # A thread whose first reply is still being written is only on the server.
        fresh = [t for t in known.values() if t["status"] == "busy"]
        fresh = [t for t in fresh if not (await in_thread(_mark, ids, t["thread_id"]))[1][0]]
        page = [*fresh, *(_listed(t, known.get(server_id(t.thread_id))) for t in stored)][start:end]
        fields = search.get("select")
        return [{name: t.get(name) for name in fields} for t in page] if fields else page


def _server() -> Any:
    return get_client(api_key=None).threads  # With no URL, this calls the server in-process.


def _plain_search(body: bytes) -> dict[str, Any] | None:
    """Any other is the server's to answer, or to refuse."""
    with suppress(ValueError, AttributeError, TypeError):
        search = dict(json.loads(body or "{}"))
        metadata = {"graph_id": GRAPH_ID} | (search.get("metadata") or {})
        metadata.pop("assistant_id", None)
        sizes = search.get("limit") or 1, search.get("offset") or 0
        is_page = (
            all(type(size) is int and size >= 0 for size in sizes) and sizes[0] <= _LARGEST_PAGE
        )
        is_filtered = metadata != {"graph_id": GRAPH_ID} or any(map(search.get, _FILTERS))
        return search if is_page and not is_filtered else None
    return None


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay


def _for_origin(scope: Scope) -> dict[str, str]:
    """The server's own CORS middleware comes after this one. The guard has checked the origin."""
    origin = Request(scope).headers.get("origin")
    allowed = {"access-control-allow-origin": origin, "access-control-allow-credentials": "true"}
    return {name: str(value) for name, value in allowed.items()} if origin else {}


def _listed(thread: ThreadInfo, record: dict[str, Any] | None) -> dict[str, Any]:
    """Clients take a thread's first message as its title."""
    record = record or {"status": "idle", "config": {}, "created_at": thread.updated_at}
    values = record.get("values") or {}
    title = {"type": "human", "content": thread.title or thread.thread_id, "id": "title"}
    metadata = {"graph_id": GRAPH_ID, "thread_name": thread.thread_id, "title": thread.title}
    return record | {
        "thread_id": server_id(thread.thread_id),
        "updated_at": thread.updated_at,
        "metadata": record.get("metadata", {}) | metadata,
        "values": values | {"messages": [title, *values.get("messages", [])[1:]]},
    }


def _mark(ids: ThreadIds, uuid: str) -> tuple[str, tuple[int, ...]]:
    """The stored name, and numbers that change when any of the thread is forgotten."""
    db, name = ids.memory.db, ids.stored_name(uuid)
    thread = threads.named(db, name)
    return name, (thread.id, thread.erasures, tombstones.of(db, "thread", name).forgotten)


@asynccontextmanager
async def following_erasures(ids: ThreadIds) -> AsyncIterator[None]:
    """The server's own record of a thread and its runs would quote what was since forgotten."""

    async def follow() -> None:
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            try:
                for uuid in list(ids.marks):
                    await _drop_if_erased(ids, uuid)
            except Exception as error:
                logger.warning("Could not check for forgotten threads: %s", error)

    task = asyncio.create_task(follow())
    try:
        yield
    finally:
        task.cancel()


async def _drop_if_erased(ids: ThreadIds, uuid: str) -> None:
    before, (_, now) = ids.marks[uuid], await in_thread(_mark, ids, uuid)
    if now == before or (not before[0] and now[2] == before[2]):  # Or it has had its first turn.
        ids.marks[uuid] = now
        return
    async with ids.changing:
        ids.unlisting.add(uuid)
        try:
            with suppress(NotFoundError):
                if (await _server().get(uuid))["status"] == "busy":
                    return
                await _server().delete(uuid)
            del ids.marks[uuid]
        finally:
            ids.unlisting.remove(uuid)
