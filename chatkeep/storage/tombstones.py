"""Which histories were imported or forgotten, so that an old store cannot bring one back.

Only a digest of the id is kept, since an id can itself be personal.
"""

import hashlib
import zlib
from collections.abc import Iterable
from typing import Literal, NamedTuple

from chatkeep.storage.database import Database

Kind = Literal["thread", "user", "database", "dropped"]


class Origin(NamedTuple):
    imported: int = 0
    forgotten: int = 0


def digest(kind: Kind, name: str) -> str:
    return hashlib.sha256(f"{kind}:{name}".encode()).hexdigest()[:32]


def of(db: Database, kind: Kind, name: str) -> Origin:
    sql = "SELECT imported, forgotten FROM chatkeep_origins WHERE digest = ?"
    return Origin(*next(iter(db.rows(sql, digest(kind, name))), ()))


def mark(db: Database, kind: Kind, name: str, event: Literal["imported", "forgotten"]) -> None:
    _put(db, digest(kind, name), event)


def _put(db: Database, key: str, event: str) -> None:
    db.rows(
        f"INSERT INTO chatkeep_origins (digest, {event}) VALUES (?, 1) "
        f"ON CONFLICT (digest) DO UPDATE SET {event} = 1",
        key,
    )


def forgotten(db: Database) -> dict[str, Origin]:
    rows = db.rows("SELECT digest, imported FROM chatkeep_origins WHERE forgotten = 1")
    return {key: Origin(imported, 1) for key, imported in rows}


def adopt(db: Database, marks: dict[str, Origin]) -> None:
    """A deployment that moves must still know what it forgot."""
    with db.transaction():
        for key, origin in marks.items():
            _put(db, key, "forgotten")
            if origin.imported:
                _put(db, key, "imported")


def fingerprint(said: str, reply: str) -> int:
    """Enough to recognise a forgotten exchange in a client's copy, and too little to restore it.

    It holds the two lengths and four bits of a checksum. A full hash of a short text, such as a
    phone number, could be reversed by trying every one.
    """
    checksum = zlib.crc32(f"{said}\n{reply}".encode(errors="replace")) & 0xF
    return (len(said) & 0xFFFFFF) << 28 | (len(reply) & 0xFFFFFF) << 4 | checksum


def add_fingerprints(
    db: Database, thread_name: str, found: Iterable[int], kind: Kind = "thread"
) -> None:
    key = digest(kind, thread_name)
    new = set(found) - fingerprints(db, thread_name, kind)
    db.insert("chatkeep_fingerprints", [(key, number) for number in new])


def fingerprints(db: Database, thread_name: str, kind: Kind = "thread") -> set[int]:
    sql = "SELECT fingerprint FROM chatkeep_fingerprints WHERE digest = ?"
    return {number for (number,) in db.rows(sql, digest(kind, thread_name))}


def count_erasure(db: Database, kind: Kind, name: str) -> None:
    """So that a first turn, which has no row to be fenced by, still learns of it."""
    db.rows(
        "INSERT INTO chatkeep_origins (digest, erasures) VALUES (?, 1) ON CONFLICT (digest) "
        "DO UPDATE SET erasures = chatkeep_origins.erasures + 1",
        digest(kind, name),
    )


def erasures(db: Database, *whose: tuple[Kind, str]) -> int:
    sql = "SELECT sum(erasures) FROM chatkeep_origins WHERE digest IN LIST(?)"
    return int(db.value(sql, [digest(*owner) for owner in whose]) or 0)


def before_first_turn(db: Database, name: str, user_id: str | None) -> tuple[int, str | None]:
    """The erasures of a new thread and its user so far, and the user it is reserved for."""
    keys = [digest("thread", name), digest("user", user_id or "")]
    rows = db.rows(
        "SELECT o.erasures, s.user_id FROM chatkeep_origins o "
        "LEFT JOIN chatkeep_scopes s ON s.id = o.reserved_for WHERE o.digest IN (?, ?)",
        *keys,
    )
    return sum(count for count, _ in rows), next((user for _, user in rows if user), None)


def reserve(db: Database, name: str, scope: int) -> None:
    db.rows(
        "INSERT INTO chatkeep_origins (digest, reserved_for) VALUES (?, ?) "
        "ON CONFLICT (digest) DO UPDATE SET reserved_for = excluded.reserved_for",
        *(digest("thread", name), scope),
    )
