"""Reading JSON out of what a model wrote."""

import json
import re
from typing import Any

from chatkeep.messages import well_formed

_OPENING = re.compile(r"[{\[]")
_LOOKS_LIKE_JSON = re.compile(r'[{\[]\s*["{]')


def json_object(text: str) -> dict[str, Any]:
    """The first whole JSON object, with or without prose around it.

    JSON that was cut off is refused, not completed: half a phone number is a wrong one.
    """
    position = 0
    text = text.rpartition("</think>")[2]
    while opening := _OPENING.search(text, position):
        try:
            value, position = json.JSONDecoder(strict=False).raw_decode(text, opening.start())
        except ValueError:
            if _LOOKS_LIKE_JSON.match(text, opening.start()):
                break
            position = opening.end()
        else:
            if isinstance(value, dict):
                return dict(well_formed(value))
    raise ValueError("The answer holds no whole JSON object.")
