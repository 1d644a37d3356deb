"""What the page can ask for. Each function's arguments are the fields of its JSON request."""

import tempfile
from collections.abc import Callable
from dataclasses import asdict
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field

from chatkeep import UsageError, export_history
from chatkeep.web import views
from chatkeep.web.service import Service
from chatkeep.web.views import Json

Limit = Annotated[int, Field(ge=1, le=500)]
_FOUND = 50
_PREVIEWED = 500


def about(service: Service) -> Json:
    return {"model": service.model, "user": service.user_id, "users": service.memory.users()}


def threads(
    service: Service, user: str | None = None, before: str | None = None, limit: Limit = 50
) -> list[Json]:
    return [asdict(info) for info in service.memory.threads(user, limit=limit, before=before)]


def messages(
    service: Service,
    thread: str,
    before: str | None = None,
    after: str | None = None,
    around: str | None = None,
    limit: Limit = 40,
) -> Json:
    """A page, and whether there is more on each side of it."""
    memory = service.memory
    if around is not None:
        earlier = memory.history(thread, limit=limit // 2, before=around)
        after = str(earlier[0].id) if len(earlier) == limit // 2 else ""
    page = memory.history(thread, limit=limit, before=before, after=after)
    if around is not None and not any(around in str(said.id) for said in page):
        raise UsageError("That message is on another branch of its conversation.")
    info = memory.thread(thread)
    return {
        "thread": info and asdict(info),
        "messages": [views.in_thread(memory, thread, said) for said in page],
        "older": bool(page and memory.history(thread, limit=1, before=page[0].id)),
        "newer": bool(page and memory.history(thread, limit=1, after=page[-1].id)),
    }


def search(service: Service, query: str, user: str | None = None) -> list[Json]:
    memory, results = service.memory, []
    for said in memory.search(query, user_id=user, limit=_FOUND, everywhere=user is None):
        if info := memory.thread(said.response_metadata["thread_id"]):
            results.append(views.brief(said, query) | {"thread": asdict(info)})
    return results


def rename(service: Service, thread: str, title: str) -> None:
    service.memory.rename(thread, title)


def switch(service: Service, thread: str, message: str) -> None:
    service.memory.switch(thread, message)


def why(service: Service, thread: str, message: str) -> Json | None:
    found = service.memory.explain(thread, message)
    return asdict(found) if found else None


def preview(service: Service, thread: str, text: str, user: str | None = None) -> Json:
    zone = service.timezone or datetime.now().astimezone().tzinfo
    with service.memory.turn(thread, user, timezone=zone, preview=True) as turn:
        request = turn.request([text], system=service.system_prompt)
        found = turn.explain()
    return {"explanation": found and asdict(found), "request": list(map(views.sent, request))}


def facts(service: Service, thread: str | None = None, user: str | None = None) -> Json:
    return {
        kind: [asdict(f) for f in service.memory.facts(thread, user, withdrawn=kind == "withdrawn")]
        for kind in ("current", "withdrawn")
    }


def set_fact(
    service: Service,
    key: str,
    value: str,
    thread: str | None = None,
    user: str | None = None,
    instead_of: str | None = None,
) -> None:
    service.memory.set_fact(key, value, thread, user, replace=instead_of)


def delete_fact(
    service: Service, key: str, value: str, thread: str | None = None, user: str | None = None
) -> None:
    service.memory.delete_fact(key, thread, user, value=value)


def forget(
    service: Service,
    thread: str | None = None,
    user: str | None = None,
    text: str | None = None,
    message: str | None = None,
    previewed: list[int] | None = None,
) -> Json:
    """Only a preview, unless `previewed` repeats the counts of one that still holds."""
    memory, everywhere = service.memory, text is not None and (thread, user) == (None, None)
    options: Json = {"message_id": message, "everywhere": everywhere, "sample": _PREVIEWED}
    doomed = memory.forget(thread, user, text, dry_run=True, **options)
    counts = [doomed.messages, doomed.facts, doomed.summaries, len(doomed.threads)]
    if previewed == counts:
        return {"done": True, "pending": memory.forget(thread, user, text, **options).scrub_pending}
    infos = map(memory.thread, doomed.threads[:_PREVIEWED])
    return {
        "done": False,
        "counts": counts,
        "threads": [asdict(info) for info in infos if info],
        "messages": [views.brief(said, text or "") for said in doomed.sample],
        "facts": [asdict(fact) for fact in doomed.fact_sample],
    }


def export(service: Service, thread: str, format: Literal["json", "markdown"]) -> Json:
    with tempfile.TemporaryDirectory() as folder:
        (file,) = export_history(folder, service.memory, thread_id=thread, format=format)
        return {"name": file.name, "text": file.read_text("utf-8")}


ACTIONS: tuple[Callable[..., Any], ...] = (
    *(about, threads, messages, search, rename, switch, why, preview),
    *(facts, set_fact, delete_fact, forget, export),
)
