"""The `chatkeep` command.

Commands import the library only when they run, which keeps `--help` quick.
"""

import io
import logging
import sys
from typing import Annotated

import typer

from chatkeep.cli import inspecting, moving, studio, talking, ui
from chatkeep.cli.progress import show_progress
from chatkeep.cli.text import plain
from chatkeep.errors import ChatkeepError

app = typer.Typer(
    help="A chat that remembers.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"chatkeep {version('chatkeep')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


for command in (
    talking.chat,
    talking.ask,
    ui.ui,
    inspecting.threads,
    inspecting.history,
    inspecting.search,
    inspecting.facts,
    inspecting.explain,
    inspecting.forget,
    moving.import_,
    moving.export,
    studio.studio,
):
    app.command(command.__name__.rstrip("_"))(command)


def main() -> None:
    # Left alone, the library's warnings about a summary would land in the middle of a reply.
    logging.getLogger("chatkeep").addHandler(logging.NullHandler())
    show_progress()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # A legacy console has no emoji.
    try:
        app(prog_name="chatkeep")
    except ChatkeepError as error:
        sys.exit(f"chatkeep: {plain(str(error))}")
