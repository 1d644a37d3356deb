"""The options that commands share, and opening what they name."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from chatkeep.errors import UsageError

if TYPE_CHECKING:
    from chatkeep.environment import Environment
    from chatkeep.memory.api import Memory

DEFAULT_THREAD = "default"

Model = Annotated[
    str | None,
    Option(
        "--model",
        "-m",
        help="provider:name, such as deepseek:deepseek-flash. [default: local; CHATKEEP_MODEL]",
    ),
]
BaseUrl = Annotated[
    str | None,
    Option(help="An OpenAI-compatible endpoint, keyed by CHATKEEP_API_KEY. [CHATKEEP_BASE_URL]"),
]
Db = Annotated[
    str | None,
    Option(help="A SQLite file or postgresql:// URL. [default: in your data folder; CHATKEEP_DB]"),
]
Budget = Annotated[int | None, Option(min=1, help="Most tokens in a request. [CHATKEEP_BUDGET]")]
Facts = Annotated[
    str | None, Option(help="off, or the keys to learn, as in name,diet. [CHATKEEP_FACTS]")
]
Timezone = Annotated[str | None, Option(help="Such as Asia/Shanghai. [CHATKEEP_TIMEZONE]")]
Thread = Annotated[str, Option("--thread", "-t", help="The conversation.")]
AnyThread = Annotated[str | None, Option("--thread", "-t", help="The conversation.")]
User = Annotated[str | None, Option("--user", "-u", help="The person; their threads share memory.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Images = Annotated[list[Path] | None, Option("--image", help="Attach an image. Can be repeated.")]


def environment(**arguments: Any) -> "Environment":
    """An argument beats a variable."""
    from pydantic import ValidationError

    from chatkeep.environment import Environment

    try:
        return Environment(
            **{name: value for name, value in arguments.items() if value is not None}
        )
    except ValidationError as error:
        problem = error.errors()[0]
        raise UsageError(f"CHATKEEP_{str(problem['loc'][0]).upper()}: {problem['msg']}.") from None


def is_new(location: str) -> bool:
    path = location.removeprefix("sqlite:///")
    return "://" not in path and not Path(path).expanduser().exists()


def existing_memory(db: str | None, create: bool = False) -> "Memory":
    """Looking must not create a file, least of all under a mistyped name."""
    from chatkeep.memory.api import Memory
    from chatkeep.storage.locations import open_database

    settings = environment(db=db)
    location = settings.db_or_default()
    if not is_new(location):
        with closing(open_database(location)) as database:
            if settings.db and not database.has_table("chatkeep_schema"):
                raise UsageError(
                    f"{database.name} holds no chatkeep threads. To bring old histories in, run "
                    "`chatkeep import` on it."
                )
        return Memory(location)
    if create:
        return Memory(location)
    if settings.db:
        raise UsageError(f"There is no database at {settings.db}. Check --db and CHATKEEP_DB.")
    return Memory(":memory:")


def thread_or_user(memory: "Memory", thread: str | None, user: str | None) -> str | None:
    """The thread to look at, which must exist, or None for all of the user's."""
    if thread is None and user is not None:
        return None
    return existing_thread(memory, DEFAULT_THREAD if thread is None else thread)


def existing_thread(memory: "Memory", thread: str) -> str:
    from chatkeep.messages import checked_id
    from chatkeep.storage import threads

    if not threads.named(memory.db, checked_id(thread)).id:
        raise UsageError(f"There is no thread {thread!r}. Pass a --thread from `chatkeep threads`.")
    return thread
