"""`RedisChatMessageHistory`: a list for each history, newest first."""

import re
from typing import cast

import redis

from chatkeep.transfer.sources.options import SourceOptions
from chatkeep.transfer.spool import SourceError, Spool

_PAGE = 1000


def read(url: str, spool: Spool, options: SourceOptions) -> None:
    pattern = re.sub(r"[][*?\\]", r"\\\g<0>", options.key_prefix) + "*"
    try:
        with redis.Redis.from_url(url, socket_connect_timeout=10, socket_timeout=60) as client:
            # A scan may give a key twice.
            keys = sorted(set(client.scan_iter(match=pattern, count=_PAGE, _type="list")))
            for key in keys:
                _read_list(client, key, spool, options)
    except (redis.ConnectionError, redis.TimeoutError, redis.ResponseError) as error:
        raise SourceError(f"Redis failed: {error}") from None
    except ValueError:  # Its message can quote the password.
        raise SourceError("It is not a valid Redis URL.") from None
    if not keys:
        raise SourceError(
            f"No list has a key that starts with {options.key_prefix!r}. Set --key-prefix."
        )


def _read_list(client: redis.Redis, key: bytes, spool: Spool, options: SourceOptions) -> None:
    name = key.decode(errors="surrogateescape").removeprefix(options.key_prefix)
    count = 0
    # Counted from the oldest end, which stays put while the old app pushes new messages.
    while page := cast(list[bytes], client.lrange(key, -count - _PAGE, -count - 1)):
        for item in reversed(page):
            count += 1
            spool.add_bytes(name, f"key {name!r}, message {count}", item, options.encoding)
