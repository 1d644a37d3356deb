"""What chatkeep raises. Every message names the cause and, where there is one, the remedy."""

import json
import re
import shlex
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager


class ChatkeepError(Exception):
    """The base of every error below."""


class UsageError(ChatkeepError, ValueError):
    """The call itself is wrong, so repeating it cannot help."""


class MissingExtraError(ChatkeepError, ImportError):
    """The feature needs packages that are not installed."""


# LangGraph's server passes on the message of a RuntimeError, and hides that of most others.
class StorageError(ChatkeepError, RuntimeError):
    """The database could not be read or written. What it held before is intact."""


class ThreadBusyError(StorageError, TimeoutError):
    """Another turn held the thread for longer than the timeout."""


class StaleTurnError(StorageError):
    """The thread changed under a running turn, which was therefore not stored."""


class ModelError(ChatkeepError, RuntimeError):
    """The model gave no whole reply. The turn left no trace."""


class AuthenticationError(ModelError):
    """The provider did not accept the key."""


class OutOfCreditError(ModelError):
    """The account has no credit left."""


class ThrottledError(ModelError):
    """The provider wants fewer requests for a while."""


class RefusedError(ModelError):
    """The provider's moderation refused the content."""


class RequestRefusedError(RefusedError):
    """It refused the request itself, and will for as long as that text is in it."""


class UnreachableError(ModelError):
    """The server did not answer."""


class IncompleteReplyError(ModelError):
    """The reply broke off before its end."""


class RejectedError(ModelError):
    """The provider found the request invalid."""


class ToolLimitError(ModelError):
    """The model kept calling tools past the step limit."""


class TooLongError(ModelError):
    """The request does not fit the model's window."""

    def __init__(self, message: str, window: int | None = None) -> None:
        super().__init__(message)
        self.window = window


def check_whole_number(name: str, value: object, least: int) -> None:
    if not isinstance(value, int) or value < least:
        raise UsageError(f"{name} must be a whole number, at least {least}, not {value!r}.")


def refuse_unknown(keywords: Iterable[str], known: Collection[str]) -> None:
    if unknown := [name for name in keywords if name not in known]:
        raise UsageError(f"There is no keyword {unknown[0]}= here. See docs/api.md for the names.")


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import into the command that installs `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"The {extra} extra is not installed (no {error.name}). "
            f"Run: pip install {shlex.quote(_requirement(extra))}"
        ) from error


def _requirement(extra: str) -> str:
    """chatkeep is not on PyPI, so the command names the place it was installed from."""
    from importlib.metadata import distribution  # Slow to import, and only needed here.

    origin = json.loads(distribution("chatkeep").read_text("direct_url.json") or "{}")
    if not origin:
        return f".[{extra}]"
    url = origin["url"]
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    return f"chatkeep[{extra}] @ {url}"


def without_password(url: str) -> str:
    """A database URL that is safe to show."""
    url = re.sub(r"(?i)(password=)[^&]*", r"\1***", url)
    return re.sub(r"(://[^:/]*:).*@", r"\1***@", url, flags=re.DOTALL)
