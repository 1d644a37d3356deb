"""The commands that look at stored conversations, or erase them. None loads a model."""

import re
import sys
from datetime import timedelta
from functools import partial
from typing import Annotated

import typer

from chatkeep.cli import options
from chatkeep.cli.options import DEFAULT_THREAD, AnyThread, Db, Json, Thread, User
from chatkeep.cli.text import print_json
from chatkeep.errors import UsageError


def threads(db: Db = None, user: User = None, json: Json = False) -> None:
    """List the threads, newest first."""
    from chatkeep.cli import views

    with options.existing_memory(db) as memory:
        (print_json if json else views.show_threads)(memory.threads(user))


def history(thread: Thread = DEFAULT_THREAD, db: Db = None, json: Json = False) -> None:
    """Show every message of a thread."""
    from chatkeep.cli import views

    with options.existing_memory(db) as memory:
        messages = memory.history(options.existing_thread(memory, thread))
    print_json(views.as_records(messages)) if json else views.show_messages(messages)


def search(
    query: Annotated[str, typer.Argument(help="Words to look for, in any language.")],
    thread: AnyThread = None,
    user: User = None,
    limit: Annotated[int, typer.Option(min=1, help="Most messages to show.")] = 20,
    since: Annotated[str | None, typer.Option(metavar="DAY", help="As in 2026-05-08.")] = None,
    until: Annotated[str | None, typer.Option(metavar="DAY", help="The last day.")] = None,
    db: Db = None,
    json: Json = False,
) -> None:
    """Find messages in a thread, or in all of a user's."""
    from chatkeep.cli import views
    from chatkeep.memory.settings import resolved

    with options.existing_memory(db) as memory:
        thread = options.thread_or_user(memory, thread, user)
        if embedder := options.environment(db=db).embedder:
            memory.settings = memory.settings.changed(resolved({"embeddings": embedder}))
        found = memory.search(query, thread, user, limit=limit, since=since, until=until)
    if json:
        print_json(views.as_records(found))
    else:
        views.show_found(found)


def facts(
    thread: AnyThread = None,
    user: User = None,
    delete: Annotated[str | None, typer.Option(metavar="KEY", help="Delete a wrong fact.")] = None,
    set_: Annotated[
        str | None, typer.Option("--set", metavar="KEY", help="Set a fact by hand.")
    ] = None,
    value: Annotated[
        str | None, typer.Option(help="The value to set, or the one to delete.")
    ] = None,
    db: Db = None,
    json: Json = False,
) -> None:
    """List what is known about the user, or correct it."""
    from chatkeep.cli import views

    if set_ is not None and value is None:
        set_, _, value = set_.partition("=")
    with options.existing_memory(db, create=set_ is not None) as memory:
        thread = options.thread_or_user(memory, thread, user)
        if set_ is not None:
            memory.set_fact(set_, value or "", thread, user)
            views.note(f"Set {set_}.")
        elif delete is not None:
            memory.delete_fact(delete, thread, user, value=value)
            views.note(f"Deleted {delete}.")
        else:
            (print_json if json else views.show_facts)(memory.facts(thread, user))


def explain(thread: Thread = DEFAULT_THREAD, db: Db = None, json: Json = False) -> None:
    """Show what the model was given in the last turn."""
    from chatkeep.cli import views

    with options.existing_memory(db) as memory:
        found = memory.explain(options.existing_thread(memory, thread))
    (print_json if json else views.show_explanation)(found)


def forget(
    thread: AnyThread = None,
    user: User = None,
    containing: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Only the turns that hold this text.")
    ] = None,
    message: Annotated[
        str | None, typer.Option(metavar="ID", help="Only this message's turn.")
    ] = None,
    older_than: Annotated[
        str | None, typer.Option(metavar="AGE", help="Threads idle this long, as in 90d.")
    ] = None,
    everywhere: Annotated[
        bool, typer.Option("--everywhere", help="Look for the text in every thread.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would go.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    db: Db = None,
    json: Json = False,
) -> None:
    """Erase a thread, a user, some turns, or idle threads."""
    from chatkeep.cli import views

    if all(choice is None for choice in (thread, user, containing, message, older_than)):
        raise UsageError("Say what to forget, with --thread, --user, --containing or --older-than.")
    age = None if older_than is None else _duration(older_than)
    with options.existing_memory(db) as memory:
        if thread is not None or not (everywhere or message or age):
            thread = options.thread_or_user(memory, thread, user)
        erase = partial(
            memory.forget,
            thread,
            user,
            containing,
            message_id=message,
            older_than=age,
            everywhere=everywhere,
        )
        if dry_run or not yes:
            erased = erase(dry_run=True)
            if erased.threads or erased.facts or dry_run:
                views.show_doomed(erased)
            if (erased.threads or erased.facts) and not dry_run:
                print("Forget for good? [y/N] ", end="", file=sys.stderr, flush=True)
                if sys.stdin.readline().strip().lower() not in ("y", "yes"):
                    raise UsageError("Nothing was forgotten. Answer y, or pass --yes.")
        if not dry_run:
            erased = erase()
    if json:
        print_json({name: value for name, value in vars(erased).items() if "sample" not in name})
    elif not dry_run:
        views.show_forgotten(erased)


def _duration(text: str) -> timedelta:
    units = {"h": "hours", "d": "days", "w": "weeks"}
    if not (match := re.fullmatch(r"(\d{1,4}) ?([hdw])", text.strip().lower())):
        raise UsageError(f"--older-than takes hours, days or weeks, as in 90d, not {text!r}.")
    return timedelta(**{units[match[2]]: int(match[1])})
