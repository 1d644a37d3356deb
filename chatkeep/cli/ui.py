"""`chatkeep ui`: the local page."""

import secrets
import socket
import webbrowser
from contextlib import suppress
from functools import partial
from typing import Annotated

import typer

from chatkeep.cli import options
from chatkeep.cli.options import BaseUrl, Budget, Db, Facts, Model, Timezone, User
from chatkeep.errors import UsageError, needs_extra


def ui(
    user: User = None,
    model: Model = None,
    base_url: BaseUrl = None,
    db: Db = None,
    budget: Budget = None,
    facts: Facts = None,
    timezone: Timezone = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="On 127.0.0.1; 0 for any.")] = 2026,
    browser: Annotated[bool, typer.Option(help="Open the page in the browser.")] = True,
) -> None:
    """Open a page to chat, to see what is remembered and why, and to correct it."""
    with needs_extra("ui"):
        import uvicorn

        from chatkeep.web.app import create_app
    from chatkeep.graph.create import DEFAULT_PROMPT, graph_from
    from chatkeep.memory.api import Memory
    from chatkeep.web.service import Service

    settings = options.environment(
        model=model, base_url=base_url, db=db, budget=budget, facts=facts, timezone=timezone
    )
    memory, open_graph = Memory(**settings.memory_options), partial(graph_from, settings)
    service = Service(memory, open_graph, settings.model, DEFAULT_PROMPT, user, settings.timezone)
    with service, _listen(port) as listener:
        port, secret = listener.getsockname()[1], secrets.token_urlsafe(24)
        # After the #, so that the secret is in no request line and no referrer.
        link = f"http://127.0.0.1:{port}/#secret={secret}"
        print(f"chatkeep is at {link}\nCtrl-C stops it.", flush=True)
        if browser:
            webbrowser.open(link)
        app = create_app(service, secret, port)
        config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=2)
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise UsageError(f"Cannot listen on port {port}: {error}. Pass another --port.") from None
