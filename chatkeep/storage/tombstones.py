"""Which histories were imported or forgotten, so that an old store cannot bring one back.

Only a digest of the id is kept, since an id can itself be personal.
"""

import hashlib
import zlib
from collections.abc import Iterable
from typing import Literal, NamedTuple

from chatkeep.storage.database import Database

Kind = Literal["thread", "user", "database", "erased", "dropped"]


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


def add(db: Database, kind: Kind, thread_name: str, ids: Iterable[str]) -> None:
    """Remember messages' ids: of the "erased", or of those "dropped" with their turn."""
    db.rows(
        "INSERT INTO chatkeep_fingerprints SELECT ?, value FROM EACH(?) ids WHERE true "
        "ON CONFLICT DO NOTHING",
        *(digest(kind, thread_name), sorted(map(_hashed, ids))),
    )


def among(db: Database, kind: Kind, thread_name: str, ids: Iterable[str]) -> set[str]:
    by_hash = {_hashed(uid): uid for uid in ids}
    sql = (
        "SELECT fingerprint FROM chatkeep_fingerprints WHERE digest = ? AND fingerprint IN LIST(?)"
    )
    found = db.rows(sql, digest(kind, thread_name), list(by_hash)) if by_hash else []
    return {by_hash[number] for (number,) in found}


def _hashed(uid: str) -> int:
    return int.from_bytes(hashlib.sha256(uid.encode(errors="replace")).digest()[:7])


def may_predate_ids(db: Database, thread_name: str, said: str, reply: str) -> bool:
    """Whether a thread that has forgotten something could have had this exchange, under no id.

    Format 1 kept nothing of what it forgot. Format 2 kept two lengths and four bits of a checksum.
    """
    sql = "SELECT fingerprint FROM chatkeep_fingerprints WHERE digest = ?"
    if kept := db.rows(sql, digest("thread", thread_name)):
        checksum = zlib.crc32(f"{said}\n{reply}".encode(errors="replace")) & 0xF
        return ((len(said) & 0xFFFFFF) << 28 | (len(reply) & 0xFFFFFF) << 4 | checksum,) in kept
    return not db.rows(f"{sql} LIMIT 1", digest("erased", thread_name))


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
