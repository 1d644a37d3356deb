"""Recognising a source, and reading it into a spool. No source is ever written to."""

from pathlib import Path

from chatkeep.errors import UsageError, without_password
from chatkeep.storage.database import Database
from chatkeep.transfer.sources import files, redis, sql
from chatkeep.transfer.sources.options import SourceOptions
from chatkeep.transfer.spool import Spool


def read(source: str, spool: Spool, options: SourceOptions, target: Database) -> None:
    scheme, is_url, rest = source.partition("://")
    if is_url and scheme in ("redis", "rediss", "unix"):
        with spool.reading(without_password(source)):
            redis.read(source, spool, options)
        return None
    if is_url and not scheme.startswith("sqlite"):
        return sql.read_server(source, spool, options, without_password(source) == target.name)
    path = Path(rest[1:].partition("?")[0] if is_url else source).expanduser()
    if not source or not path.exists():
        raise UsageError(f"There is no file or folder {str(path)!r} to import.")
    if path.is_file() and sql.is_sqlite(path):
        return sql.read_file(path, spool, options, is_target=str(path.resolve()) == target.name)
    return files.read(path, spool, options)
