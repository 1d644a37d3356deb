"""The commands that move conversations in and out."""

from contextlib import ExitStack
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option

from chatkeep.cli import options
from chatkeep.cli.options import AnyThread, BaseUrl, Budget, Db, Json, Model, User
from chatkeep.cli.text import count, plain, print_json
from chatkeep.errors import ModelError


class Format(StrEnum):
    json = "json"
    markdown = "markdown"


def import_(
    source: Annotated[
        str, typer.Argument(help="A file, a folder, a zip archive, or a SQL or Redis URL.")
    ],
    db: Db = None,
    user: User = None,
    prefix: Annotated[str, Option(help="Put this before every thread id.")] = "",
    dry_run: Annotated[bool, Option("--dry-run", help="Report, but store nothing.")] = False,
    summarize: Annotated[
        bool, Option("--summarize", help="Also write summaries and facts. Calls the model.")
    ] = False,
    encoding: Annotated[str | None, Option(help="A legacy code page, such as gbk.")] = None,
    table: Annotated[str | None, Option(help="The SQL table of messages.")] = None,
    session_column: Annotated[str, Option(help="Its column of ids.")] = "session_id",
    message_column: Annotated[str, Option(help="Its column of messages.")] = "message",
    order_column: Annotated[
        str | None, Option(help="The column that orders it. [default: its primary key]")
    ] = None,
    key_prefix: Annotated[str | None, Option(help="What the Redis keys start with.")] = None,
    state_key: Annotated[
        str | None, Option(help="The key of a LangGraph state's messages.")
    ] = None,
    date_order: Annotated[
        Literal["dmy", "mdy"] | None, Option(help="How to read 01/02/2025.")
    ] = None,
    model: Model = None,
    base_url: BaseUrl = None,
    budget: Budget = None,
    json: Json = False,
) -> None:
    """Import old chat histories. It is safe to repeat."""
    from chatkeep.cli import views
    from chatkeep.transfer.importer import import_history

    settings = options.environment(model=model, base_url=base_url, db=db, budget=budget)
    target = settings.db_or_default()
    imported: list[str] = []
    with ExitStack() as stack:
        if summarize and not dry_run:
            from chatkeep.graph.create import graph_from

            graph = stack.enter_context(
                graph_from(settings)
            )  # A missing key shows before the work.
        show = stack.enter_context(views.progress())
        report = import_history(
            source,
            ":memory:" if dry_run and options.is_new(target) else target,
            prefix=prefix,
            user_id=user,
            dry_run=dry_run,
            encoding=encoding,
            table=table,
            session_column=session_column,
            message_column=message_column,
            order_column=order_column,
            key_prefix=key_prefix,
            state_key=state_key,
            date_order=date_order,
            on_progress=lambda stage, number: show(f"{count(number, 'message')} {stage}"),
            on_thread=imported.append if summarize else lambda thread_id: None,
        )
        for number, thread_id in enumerate(imported, 1):
            show(f"Summarising thread {number:,} of {len(imported):,}")
            try:
                graph.summarize(thread_id)
            except ModelError as error:
                report.refuse(f"thread {thread_id!r}", f"Imported, but not summarised. {error}")
    if json:
        print_json(vars(report) | {"problems": [p._asdict() for p in report.problems]})
    else:
        for where, cause in report.problems:
            views.errors.print(plain(f"{where}: {cause}"), style="red")
        print(
            f"{'Would import' if dry_run else 'Imported'} {count(report.imported, 'message')} in "
            f"{count(report.threads, 'thread')}; "
            f"{count(report.already_there, 'message')} already there; "
            f"{report.refused:,} refused."
        )
        if report.forgotten:
            print(f"Skipped {count(report.forgotten, 'thread')} that you asked to forget.")
    if report.refused:
        raise typer.Exit(1)


def export(
    folder: Annotated[Path, typer.Argument(help="Where to write a file for each thread.")] = Path(
        "chatkeep-export"
    ),
    format: Annotated[
        Format, Option(help="JSON imports back; Markdown is for reading.")
    ] = Format.json,
    thread: AnyThread = None,
    user: User = None,
    db: Db = None,
    json: Json = False,
) -> None:
    """Export every thread, or one, or one user's."""
    from chatkeep.transfer.exporter import export_history

    with options.existing_memory(db) as memory:
        paths = export_history(folder, memory, thread_id=thread, user_id=user, format=format.value)
    if json:
        print_json(paths)
    else:
        print(plain(f"Wrote {count(len(paths), 'thread')} to {folder}."))
