"""Keeping other web sites away from the dev server, which has no authentication of its own."""

import re
from collections.abc import Sequence
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

_LOOPBACK = r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?"
_STUDIO = r"https://((eu|apac|aws)\.)?smith\.langchain\.com"
_IN_PROCESS = "api"  # What the server's own client calls it. No socket has this address.


def is_in_process(scope: Scope) -> bool:
    return bool((scope.get("server") or [None])[0] == _IN_PROCESS)


class OriginGuard:
    """A foreign `Origin` is another site's page. A foreign `Host` is one that took our address."""

    def __init__(self, app: ASGIApp, origins: Sequence[str]) -> None:
        self._app = app
        self._origins = {origin.rstrip("/").lower() for origin in origins}
        self._hosts = {urlsplit(origin).netloc for origin in self._origins}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or self._allows(scope):
            await self._app(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close", "code": 1008})
        else:
            advice = "This site may not use chatkeep's server. Name it in CHATKEEP_ORIGINS."
            await PlainTextResponse(advice, 403)(scope, receive, send)

    def _allows(self, scope: Scope) -> bool:
        if is_in_process(scope):
            return True
        headers = Headers(scope=scope)
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        if not (re.fullmatch(_LOOPBACK, host) or host in self._hosts):
            return False
        known = origin is None or origin.lower() in self._origins
        return known or bool(re.fullmatch(rf"https?://{_LOOPBACK}|{_STUDIO}", str(origin)))
