"""The commands that look at stored conversations, or erase them. None loads a model."""

import sys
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
    db: Db = None,
    json: Json = False,
) -> None:
    """Find messages in a thread, or in all of a user's."""
    from chatkeep.cli import views

    with options.existing_memory(db) as memory:
        found = memory.search(
            query, options.thread_or_user(memory, thread, user), user, limit=limit
        )
    if json:
        print_json(views.as_records(found))
    else:
        views.show_found(found)


def facts(
    thread: AnyThread = None,
    user: User = None,
    delete: Annotated[str | None, typer.Option(metavar="KEY", help="Delete a wrong fact.")] = None,
    db: Db = None,
    json: Json = False,
) -> None:
    """List what is known about the user."""
    from chatkeep.cli import views

    with options.existing_memory(db) as memory:
        thread = options.thread_or_user(memory, thread, user)
        if delete is not None:
            memory.delete_fact(delete, thread, user)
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
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    db: Db = None,
    json: Json = False,
) -> None:
    """Erase a thread, a user, or the turns that hold a text."""
    from chatkeep.cli import views

    if thread is None and user is None and containing is None:
        raise UsageError("Say what to forget, with --thread, --user or --containing.")
    with options.existing_memory(db) as memory:
        thread = options.thread_or_user(memory, thread, user)
        doomed = memory.forget(thread, user, containing, dry_run=True)
        if doomed.threads and not yes:
            views.show_doomed(doomed)
            print("Forget for good? [y/N] ", end="", file=sys.stderr, flush=True)
            if sys.stdin.readline().strip().lower() not in ("y", "yes"):
                raise UsageError("Nothing was forgotten. Answer y, or pass --yes.")
        erased = memory.forget(thread, user, containing)
    if json:
        print_json({name: value for name, value in vars(erased).items() if name != "sample"})
    else:
        views.show_forgotten(erased)
