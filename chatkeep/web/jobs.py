"""The page's long requests, a reply and an import, as streams of JSON lines."""

import asyncio
import json
import logging
import re
import tempfile
from collections.abc import AsyncIterator, Callable, Coroutine
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

from anyio import to_thread
from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import StreamingResponse

from chatkeep import ChatkeepError, import_history
from chatkeep.web.markup import as_html
from chatkeep.web.service import Service
from chatkeep.web.views import Json, failure

logger = logging.getLogger(__name__)

_TICK_SECONDS = 0.08
_Image = Annotated[str, Field(pattern=r"^data:image/(png|jpeg|gif|webp);base64,")]


class Input(BaseModel):
    thread: str
    user: str | None = None
    text: str | None = None  # None, with `replacing`, asks for a new answer.
    images: list[_Image] = []
    replacing: str | None = None

    @property
    def content(self) -> Any:
        images = [{"type": "image_url", "image_url": {"url": url}} for url in self.images]
        text = [{"type": "text", "text": self.text}] if self.text else []
        return [*text, *images] if images else self.text


def reply(service: Service, said: Input) -> StreamingResponse:
    pieces: list[str] = []
    rendered = lru_cache(1)(as_html)  # A model that is thinking adds nothing for many ticks.

    async def write() -> Json:
        graph = service.graph or await to_thread.run_sync(service.load, abandon_on_cancel=True)
        ids: Json = {"thread_id": said.thread, "user_id": said.user, "replacing": said.replacing}
        async for chunk, _ in graph.astream(said.content, stream_mode="messages", **ids):
            pieces.append(chunk.text)
        return {}

    def state() -> Json:
        if service.graph is None:
            return {"loading": service.download.state}
        return {"html": rendered("".join(pieces))}

    return _following(write(), state)


async def upload(service: Service, request: Request) -> StreamingResponse:
    folder, state = tempfile.TemporaryDirectory(prefix="chatkeep-"), {"stage": "read", "count": 0}
    # The file's name becomes the id of a thread that has none of its own.
    name = re.sub(r"[^\w .@-]", "_", request.query_params.get("name", ""))[-60:].lstrip(". ")
    file = Path(folder.name, name or "chat")
    with file.open("wb") as output:
        async for chunk in request.stream():
            output.write(chunk)

    def run() -> Json:
        with folder:
            report = import_history(
                file,
                service.memory,
                user_id=request.query_params.get("user") or None,
                on_progress=lambda stage, count: state.update(stage=stage, count=count),
            )
        problems = [
            f"{where.replace(str(file), file.name)}: {cause}" for where, cause in report.problems
        ]
        return asdict(report) | {"problems": problems}

    return _following(to_thread.run_sync(run, abandon_on_cancel=True), state.copy)


def _following(work: Coroutine[Any, Any, Json], state: Callable[[], Json]) -> StreamingResponse:
    """Each change of `state`, then the result or the error. A reader who leaves cancels it."""

    async def lines() -> AsyncIterator[str]:
        task, shown = asyncio.create_task(work), None
        try:
            while not (await asyncio.wait([task], timeout=_TICK_SECONDS))[0]:
                previous, shown = shown, await asyncio.to_thread(state)
                yield "\n" if shown == previous else json.dumps(shown) + "\n"
            yield json.dumps({"result": task.result()}) + "\n"
        except Exception as error:
            if not isinstance(error, ChatkeepError):
                logger.exception("A request of the page failed.")
            yield json.dumps(failure(error)) + "\n"
        finally:
            task.cancel()

    return StreamingResponse(lines(), media_type="application/x-ndjson")
