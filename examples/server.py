"""A stateless web worker. Set CHATKEEP_DB and APP_SECRET, then: uvicorn server:app --workers 4"""

import hmac
import json
import os
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Body, Depends, FastAPI, HTTPException, Path
from fastapi.responses import StreamingResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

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


@app.post("/threads/{name}")
def send(
    name: Annotated[str, Path(max_length=100)],
    text: Annotated[str, Body(embed=True, min_length=1)],
    user_id: Annotated[str, Depends(caller)],
) -> StreamingResponse:
    # With the user in the id, nobody can take or probe another's thread name.
    ids = {"thread_id": f"{user_id}/{name}", "user_id": user_id}

    async def events() -> AsyncIterator[str]:
        try:
            async for chunk, _ in graph.astream(text, stream_mode="messages", **ids):
                yield f"data: {json.dumps(chunk.text)}\n\n"
            yield "event: stored\ndata: true\n\n"
        except chatkeep.ChatkeepError as error:
            yield f"event: error\ndata: {json.dumps(type(error).__name__)}\n\n"

    return StreamingResponse(events(), media_type="text/event-stream")
