"""A stateless web worker. Set CHATKEEP_DB and APP_SECRET, then: uvicorn server:app --workers 4"""

import hmac
import json
import os
from collections.abc import AsyncIterator
from typing import Annotated
from urllib.parse import quote

from fastapi import Body, Depends, FastAPI, HTTPException, Path, Query, Request
from fastapi.responses import JSONResponse, StreamingResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from langchain_core.messages import BaseMessage

import chatkeep

SECRET = os.environ["APP_SECRET"].encode()
graph = chatkeep.create_graph("openai:gpt-5.2")
app = FastAPI()


def token_for(user_id: str) -> str:
    """What your sign-in hands out. Replace this and `caller` with your own authentication."""
    return f"{user_id}.{hmac.new(SECRET, user_id.encode(), 'sha256').hexdigest()}"


def caller(bearer: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> str:
    user_id = bearer.credentials.rpartition(".")[0]
    if not hmac.compare_digest(bearer.credentials.encode(), token_for(user_id).encode()):
        raise HTTPException(401)
    return user_id


User = Annotated[str, Depends(caller)]
Limit = Annotated[int, Query(ge=1, le=200)]


def thread_of(name: Annotated[str, Path(max_length=100)], user_id: User) -> str:
    """With the user in the id, nobody can take or probe another's thread name."""
    return f"{quote(user_id, safe='')}/{name}"


Thread = Annotated[str, Depends(thread_of)]


def as_json(message: BaseMessage) -> dict[str, str | None]:
    return {"id": message.id, "role": message.type, "text": message.text}


@app.exception_handler(chatkeep.UsageError)
def refuse(request: Request, error: chatkeep.UsageError) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 400)


@app.get("/threads")
def threads(user_id: User, limit: Limit = 50, before: str | None = None) -> list[dict]:
    found = graph.memory.threads(user_id, limit=limit, before=before and thread_of(before, user_id))
    return [{"name": t.thread_id.partition("/")[2], "title": t.title} for t in found]


@app.get("/threads/{name}")
def history(thread: Thread, limit: Limit = 50, before: str | None = None) -> list[dict]:
    return [as_json(m) for m in graph.memory.history(thread, limit=limit, before=before)]


@app.patch("/threads/{name}", status_code=204)
def rename(thread: Thread, title: Annotated[str, Body(embed=True)]) -> None:
    graph.memory.rename(thread, title)


@app.delete("/threads/{name}", status_code=204)
def forget(thread: Thread) -> None:
    graph.memory.forget(thread)


@app.get("/threads/{name}/branches")
def branches(thread: Thread, message_id: str) -> list[dict]:
    return [as_json(m) for m in graph.memory.branches(thread, message_id)]


@app.put("/threads/{name}/branch", status_code=204)
def switch(thread: Thread, message_id: Annotated[str, Body(embed=True)]) -> None:
    graph.memory.switch(thread, message_id)


@app.post("/threads/{name}")
def send(
    thread: Thread,
    user_id: User,
    text: Annotated[str | None, Body(min_length=1)] = None,
    replacing: Annotated[str | None, Body()] = None,
) -> StreamingResponse:
    """`replacing` with a text edits that message, and without one has it answered again."""
    if text is None and replacing is None:
        raise HTTPException(422, "Give a text, or a message to answer again.")
    ids = {"thread_id": thread, "user_id": user_id, "replacing": replacing}

    async def events() -> AsyncIterator[str]:
        try:
            async for chunk, _ in graph.astream(text, stream_mode="messages", **ids):
                yield f"data: {json.dumps(chunk.text)}\n\n"
            yield "event: stored\ndata: true\n\n"
        except chatkeep.ChatkeepError as error:
            yield f"event: error\ndata: {json.dumps(type(error).__name__)}\n\n"

    return StreamingResponse(events(), media_type="text/event-stream")
