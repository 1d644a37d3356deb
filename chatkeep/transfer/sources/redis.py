"""Redis, as langchain-community and langchain-redis each use it."""

import json
import re
from collections.abc import Iterator
from typing import cast

import redis

from chatkeep.transfer.sources.options import SourceOptions
from chatkeep.transfer.spool import SourceError, Spool

_PAGE = 1000


def read(url: str, spool: Spool, options: SourceOptions) -> None:
    given = options.key_prefix
    of_lists, of_documents = ("message_store:", "chat:") if given is None else (given, given)
    try:
        with redis.Redis.from_url(url, socket_connect_timeout=10, socket_timeout=60) as client:
            for key in (lists := _keys(client, of_lists, "list")):
                name = key.decode(errors="surrogateescape").removeprefix(of_lists)
                _read_list(client, key, name, spool, options)
            spool.next_store()
            _read_documents(client, documents := _keys(client, of_documents, "ReJSON-RL"), spool)
    except (redis.ConnectionError, redis.TimeoutError, redis.ResponseError) as error:
        raise SourceError(f"Redis failed: {error}") from None
    except ValueError:  # Its message can quote the password.
        raise SourceError("It is not a valid Redis URL.") from None
    if not (lists or documents):
        raise SourceError(
            f"No list has a key that starts with {of_lists!r}, and no JSON document one that "
            f"starts with {of_documents!r}. Set --key-prefix."
        )


def _keys(client: redis.Redis, prefix: str, kind: str) -> list[bytes]:
    pattern = re.sub(r"[][*?\\]", r"\\\g<0>", prefix) + "*"
    return sorted(set(client.scan_iter(pattern, _PAGE, kind)))  # A scan may give a key twice.


def _read_list(
    client: redis.Redis, key: bytes, name: str, spool: Spool, options: SourceOptions
) -> None:
    """A list holds one history, newest first."""
    count = 0
    # Counted from the oldest end, which stays put while the old app pushes new messages.
    while page := cast(list[bytes], client.lrange(key, -count - _PAGE, -count - 1)):
        for item in reversed(page):
            count += 1
            place = f"key {name!r}, message {count}"
            if (text := spool.decoded(place, item, options.encoding)) is not None:
                spool.add(name, place, text)


def _read_documents(client: redis.Redis, keys: list[bytes], spool: Spool) -> None:
    """A document holds one message, with its session and its time."""
    found = {}
    for key, text in _fetch(client, keys):
        match json.loads(text):
            case {"session_id": session, "timestamp": int() | float() as time}:
                found[key] = time, str(session)
            case _:
                spool.refuse(f"key {key!r}", "Skipped: it has no session_id and timestamp.")
    for key, text in _fetch(client, sorted(found, key=found.__getitem__)):
        spool.add(found[key][1], f"key {key!r}", text.decode())


def _fetch(client: redis.Redis, keys: list[bytes]) -> Iterator[tuple[bytes, bytes]]:
    for start in range(0, len(keys), _PAGE):
        page, pipeline = keys[start : start + _PAGE], client.pipeline(transaction=False)
        for key in page:
            pipeline.pipeline_execute_command("JSON.GET", key)
        # A key may have expired since the scan.
        yield from (pair for pair in zip(page, pipeline.execute(), strict=True) if pair[1])
