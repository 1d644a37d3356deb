"""Finding the files to read: one alone, or those in a folder or a zip archive."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath

from chatkeep.transfer.sources.json_file import LINE_SUFFIXES, File, JsonFile
from chatkeep.transfer.sources.options import SourceOptions
from chatkeep.transfer.spool import SourceError, Spool

_CLUTTER = ".DS_Store ._* .git .gitkeep .gitignore __MACOSX Thumbs.db desktop.ini".split()
_APP_CONVERSATIONS = re.compile(r"conversations(-\d+)?\.json")
_APP_MARKERS = {"chat.html", "user.json", "users.json", "projects.json", "export_manifest.json"}
_NESTED_ARCHIVES = 2


def read(source: Path, spool: Spool, options: SourceOptions) -> None:
    name = PurePosixPath("" if source.is_dir() else source.name)
    _read(source, name, spool, options, archives=0)


def _read(
    path: File, name: PurePosixPath, spool: Spool, options: SourceOptions, archives: int
) -> None:
    """`name` is the path from the source's top, which is the id of a history that states none."""
    if not (path.is_dir() or name.suffix.lower() == ".zip"):
        known = name.suffix.lower() in (".json", *LINE_SUFFIXES)
        with spool.reading(str(path)), _explained():
            JsonFile(path, str(name.with_suffix("") if known else name), spool, options).read()
        return
    try:
        with _explained():
            if path.is_dir():
                for child in _children(path):
                    _read(child, name / child.name, spool, options, archives)
            elif archives == _NESTED_ARCHIVES:
                raise SourceError("It is an archive in an archive in an archive. Unpack it first.")
            else:
                with path.open("rb") as file, zipfile.ZipFile(file) as archive:
                    _read(zipfile.Path(archive), name.parent, spool, options, archives + 1)
    except SourceError as error:
        spool.refuse(str(path), str(error))


def _children(folder: File) -> list[File]:
    children: dict[str, File] = {child.name: child for child in folder.iterdir()}
    conversations = sorted(filter(_APP_CONVERSATIONS.fullmatch, children))
    if conversations and _APP_MARKERS & children.keys():
        # Beside these, ChatGPT and Claude put pictures and account data.
        return [children[name] for name in conversations]
    return [
        child
        for name, child in sorted(children.items())
        if not any(fnmatch(name, pattern) for pattern in _CLUTTER)
        and not (name.endswith(".md") and f"{name[:-3]}.json" in children)  # Our own export.
        and (child.is_file() or (child.is_dir() and not _is_link(child)))
    ]


def _is_link(path: File) -> bool:
    return isinstance(path, Path) and path.is_symlink()


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise SourceError("It is nested too deeply to be a chat history.") from None
    except (zipfile.BadZipFile, zlib.error, EOFError):
        raise SourceError("The archive is damaged or incomplete. Download it again.") from None
    except RuntimeError:  # How zipfile refuses a password or an unknown compression.
        raise SourceError("The archive is encrypted, or packed oddly. Unpack it first.") from None
    except OSError as error:
        raise SourceError(f"It cannot be read: {error.strerror}.") from None
