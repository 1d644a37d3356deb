"""`chatkeep studio`: `langgraph dev`, with no project folder needed."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from chatkeep.cli import options
from chatkeep.cli.options import BaseUrl, Budget, Db, Model, User
from chatkeep.errors import needs_extra

CONFIG = {
    "dependencies": ["."],
    "graphs": {"chatkeep": "chatkeep.studio.server:graph"},
    "checkpointer": {"path": "chatkeep.studio.server.checkpointer"},
    "http": {"app": "chatkeep.studio.server:app"},
    "disable_persistence": True,  # Its own files would keep copies of what was forgotten.
}
_CALL_NOBODY = {
    "LANGSMITH_TRACING": "false",
    "LANGGRAPH_CLI_NO_ANALYTICS": "1",
    "LANGGRAPH_NO_VERSION_CHECK": "true",
}


def studio(
    model: Model = None,
    base_url: BaseUrl = None,
    db: Db = None,
    budget: Budget = None,
    user: User = None,
    port: Annotated[int, typer.Option(help="The server's port on 127.0.0.1.")] = 2024,
    browser: Annotated[bool, typer.Option(help="Open Studio in the browser.")] = True,
    allow_origin: Annotated[
        list[str] | None,
        typer.Option(help="Another site that may use the server. [CHATKEEP_ORIGINS]"),
    ] = None,
) -> None:
    """Open the threads in LangGraph Studio."""
    with needs_extra("studio"):
        import langgraph_cli  # noqa: F401
    from chatkeep.graph.create import graph_from

    settings = options.environment(model=model, base_url=base_url, db=db, budget=budget, user=user)
    # A mistake is one line here and a traceback in the server, which also runs in another folder.
    with graph_from(settings) as graph:
        location = settings.db_or_default()
        location = (
            location
            if location.startswith("postgres") and "://" in location
            else graph.memory.db.name
        )
    file = Path(settings.model.removeprefix("local:")).expanduser()
    chosen = {
        "CHATKEEP_MODEL": f"local:{file.resolve()}"
        if file.suffix == ".gguf" and file.is_file()
        else settings.model,
        "CHATKEEP_BASE_URL": settings.base_url or "",
        "CHATKEEP_BUDGET": str(settings.budget or ""),
        "CHATKEEP_DB": location,
        "CHATKEEP_USER": settings.user or "",
        "CHATKEEP_ORIGINS": ",".join(allow_origin or [settings.origins]),
    }
    command = [sys.executable, "-m", "langgraph_cli", "dev", "--no-reload", "--port", str(port)]
    with tempfile.TemporaryDirectory(prefix="chatkeep-studio-") as folder:
        Path(folder, "langgraph.json").write_text(json.dumps(CONFIG))
        with subprocess.Popen(
            [*command, *([] if browser else ["--no-browser"])],
            cwd=folder,
            env={**_CALL_NOBODY, **os.environ, **chosen},
        ) as server:
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, lambda *_: server.terminate())
    raise typer.Exit(max(server.returncode, 0))
