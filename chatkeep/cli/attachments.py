"""Images from disk as message content."""

import base64
import mimetypes
from pathlib import Path
from typing import Any

from chatkeep.errors import UsageError

_LARGEST = 20_000_000  # Providers refuse more.
_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def image_block(path: Path) -> dict[str, Any]:
    path = path.expanduser()
    mimetypes.add_type("image/webp", ".webp")
    kind, _ = mimetypes.guess_type(path.name)
    if kind not in _TYPES:
        raise UsageError(f"{path} is not a PNG, JPEG, GIF or WebP file.")
    try:
        if not 0 < (size := path.stat().st_size) <= _LARGEST:
            raise UsageError(f"{path} has {size:,} bytes; an image may have 1 to {_LARGEST:,}.")
        data = base64.b64encode(path.read_bytes()).decode()
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    return {"type": "image_url", "image_url": {"url": f"data:{kind};base64,{data}"}}


def with_images(text: str, images: list[dict[str, Any]]) -> str | list[dict[str, Any]]:
    return [{"type": "text", "text": text}, *images] if images else text
