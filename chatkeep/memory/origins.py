"""Which histories were imported or forgotten, so that an old store cannot bring one back.

Only a digest of the id is kept, since an id can itself be personal.
"""

import hashlib
from typing import Literal, NamedTuple

from chatkeep.checkpoints.database import Database

Kind = Literal["thread", "user"]


class Origin(NamedTuple):
    imported: int = 0
    forgotten: int = 0


def _digest(kind: Kind, name: str) -> str:
    return hashlib.sha256(f"{kind}:{name}".encode()).hexdigest()[:32]


def of(db: Database, kind: Kind, name: str) -> Origin:
    sql = "SELECT imported, forgotten FROM chatkeep_origins WHERE digest = ?"
    return Origin(*next(iter(db.rows(sql, _digest(kind, name))), ()))


def mark(db: Database, kind: Kind, name: str, event: Literal["imported", "forgotten"]) -> None:
    _put(db, _digest(kind, name), event)


def _put(db: Database, digest: str, event: str) -> None:
    db.rows(
        f"INSERT INTO chatkeep_origins (digest, {event}) VALUES (?, 1) "
        f"ON CONFLICT (digest) DO UPDATE SET {event} = 1",
        digest,
    )


def forgotten(db: Database) -> list[str]:
    return [d for (d,) in db.rows("SELECT digest FROM chatkeep_origins WHERE forgotten = 1")]


def mark_forgotten(db: Database, digests: list[str]) -> None:
    """A deployment that moves must still know what it forgot."""
    with db.transaction():
        for digest in digests:
            _put(db, digest, "forgotten")
