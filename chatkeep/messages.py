"""Reading, checking and naming LangChain messages."""

import re
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import Any
from uuid import UUID, uuid4

from langchain_core.messages import (
    BaseMessage,
    BaseMessageChunk,
    ChatMessage,
    HumanMessage,
    RemoveMessage,
    convert_to_messages,
    message_chunk_to_message,
)

from chatkeep.errors import UsageError

MAX_ID_LENGTH = 512
MAX_TEXT_LENGTH = 2_000_000
MAX_MESSAGE_LENGTH = 32_000_000
MAX_NESTING = 100
MAX_TITLE_LENGTH = 200

OWN_TOOLS = ("search_memory", "read_memory")
BROKEN_OFF = "broken_off"  # In the metadata of the last result of a turn that did not finish.

IMAGE_BLOCKS = frozenset({"image", "image_url", "input_image"})
ATTACHMENT_BLOCKS = IMAGE_BLOCKS | set(
    """
    audio input_audio audio_url video video_url media file input_file document text-plain
    search_result
    """.split()
)

_OUR_ID = re.compile(r"ck-[0-9a-f]{16}(?::(?P<given>.*))?", re.DOTALL)
_AUTOMATIC_ID = re.compile(r"lc_[0-9a-f-]{36}")
_SURROGATE = re.compile("[\ud800-\udfff]")
_ROLES = {"human": "user", "ai": "assistant"}


def checked_id(value: object, name: str = "thread_id") -> str:
    if not isinstance(value, str | int | UUID) or isinstance(value, bool):
        raise UsageError(f'{name} must be text, as in {name}="abc", not {value!r:.60}.')
    text = str(value)
    if len(text) > MAX_ID_LENGTH:
        raise UsageError(f"{name} has {len(text):,} characters; the limit is {MAX_ID_LENGTH}.")
    if "\0" in text or _SURROGATE.search(text):
        raise UsageError(f"{name} {text!r} holds a NUL or is not valid Unicode.")
    return text


def checked_user(value: object) -> str | None:
    if value == "":
        raise UsageError("user_id is empty, which would make strangers share one memory.")
    return None if value is None else checked_id(value, "user_id")


def user_of(value: object) -> str | None:
    """A user id from a config, where the dev server and many apps spell "nobody" as ""."""
    return None if value == "" else checked_user(value)


def as_title(text: str) -> str | None:
    line = " ".join(well_formed(text[:1000]).replace("\0", "").split())
    return line[:MAX_TITLE_LENGTH] or None


def to_messages(value: Any) -> list[BaseMessage]:
    """`as_messages`, checked for what chatkeep can store."""
    return [storable(within_limits(message)) for message in as_messages(value)]


def as_messages(value: Any) -> list[BaseMessage]:
    """Text, content blocks, or one or more messages in any of LangChain's notations."""
    items = list(value) if isinstance(value, list | tuple) and not _is_pair(value) else [value]
    if items and all(_is_block(item) for item in items):
        items = [HumanMessage(items)]
    try:
        messages = convert_to_messages(items)
    except (ValueError, NotImplementedError, KeyError, TypeError) as error:
        cause = str(error).partition("\n")[0]
        raise UsageError(f"Expected text, a message or a list of messages. {cause:.200}") from error
    return [message_chunk_to_message(message) for message in messages]


def added_by(update: Any) -> list[BaseMessage]:
    """The messages of a state update, such as a tool's `Command` carries."""
    return as_messages(update.get("messages", []) if isinstance(update, dict) else [])


def _is_pair(value: Any) -> bool:
    roles = ("human", "user", "ai", "assistant", "system", "developer")
    return isinstance(value, tuple) and len(value) == 2 and value[0] in roles


def _is_block(item: Any) -> bool:
    return isinstance(item, dict) and "type" in item and not {"role", "content", "lc"} & set(item)


def storable(message: BaseMessage) -> BaseMessage:
    """A whole message in valid Unicode: half a surrogate pair cannot be stored or sent."""
    if isinstance(message, BaseMessageChunk):
        message = message_chunk_to_message(message)
    if any(not text.isascii() and _SURROGATE.search(text) for text in strings(vars(message))):
        return message.model_copy(update=well_formed(vars(message)))
    return message


def well_formed(value: Any) -> Any:
    if isinstance(value, str):
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, dict):
        return {well_formed(key): well_formed(item) for key, item in value.items()}
    return [well_formed(item) for item in value] if isinstance(value, list) else value


def within_limits(message: BaseMessage) -> BaseMessage:
    if isinstance(message, RemoveMessage):
        raise UsageError("RemoveMessage is an edit, not a message: pass it to update_state.")
    if _is_too_deep(vars(message)):
        raise UsageError(f"A message holds data that is nested over {MAX_NESTING} deep.")
    for size, limit, what in (
        (len(message.text), MAX_TEXT_LENGTH, "of text"),
        (sum(map(len, strings(message.content))), MAX_MESSAGE_LENGTH, "with its attachments"),
    ):
        if size > limit:
            raise UsageError(f"A message has {size:,} characters {what}; the limit is {limit:,}.")
    return message


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_NESTING):
        groups = (v.values() if isinstance(v, dict) else v for v in level)
        level = [v for group in groups for v in group if isinstance(v, dict | list | tuple)]
        if not level:
            return False
    return True


def strings(value: Any) -> Iterator[str]:
    """Every piece of text inside a nested value."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        for item in value.values():
            yield from strings(item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from strings(item)


def identified(messages: Iterable[BaseMessage], taken: Container[object]) -> list[BaseMessage]:
    """Copies with ids of their own: `add_messages` overwrites a message whose id it has seen."""
    result: dict[str, BaseMessage] = {}
    for message in messages:
        uid = message.id
        if not uid or uid in taken or uid in result:
            uid = f"ck-{uuid4().hex[-16:]}" + (f":{uid}" if uid else "")
        result[uid] = message.model_copy(update={"id": uid})
    return list(result.values())


def given_id(uid: str | None) -> str | None:
    """The id that a message had before `identified`."""
    ours = _OUR_ID.fullmatch(uid or "")
    return ours["given"] if ours else uid


def has_own_id(message: BaseMessage) -> bool:
    """LangChain gives each message object an id, which says nothing of what its sender means."""
    return bool(message.id) and not _AUTOMATIC_ID.fullmatch(str(message.id))


def is_broken_off(message: BaseMessage) -> bool:
    return message.type == "tool" and BROKEN_OFF in message.response_metadata


def role_of(message: BaseMessage) -> str:
    if isinstance(message, ChatMessage):
        return _ROLES.get(message.role, message.role)
    return _ROLES.get(message.type, message.type)


def starts_turn(role: str, previous_role: str) -> bool:
    """A turn starts at a user's message, or at the system messages just before one."""
    return role in ("user", "system") and previous_role != "system"


def last_input(messages: Sequence[BaseMessage]) -> BaseMessage:
    """The user's latest message, or an empty one."""
    return next((m for m in reversed(messages) if m.type == "human"), None) or HumanMessage("")


def last_turn(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """From the last user message on, with the system messages just before it."""
    backwards = range(len(messages) - 1, -1, -1)
    start = next((index for index in backwards if role_of(messages[index]) == "user"), 0)
    while start and messages[start - 1].type == "system":
        start -= 1
    return list(messages[start:])


def speaker(fields: Mapping[str, Any]) -> str:
    """Who said it, from a message's fields."""
    return str(
        fields.get("name") or fields.get("role") or _ROLES.get(fields["type"], fields["type"])
    )


def blocks_of(message: BaseMessage) -> list[dict[str, Any]]:
    content = [message.content] if isinstance(message.content, str) else message.content
    return [{"type": "text", "text": b} if isinstance(b, str) else b for b in content if b]


def attachments(message: BaseMessage) -> list[dict[str, Any]]:
    if isinstance(message.content, str):
        return []
    blocks = (block for block in message.content if isinstance(block, dict))
    return [block for block in blocks if block.get("type") in ATTACHMENT_BLOCKS]


def readable(content: str | list[Any]) -> str:
    """The text of a message's content, with a placeholder for each attachment."""
    if isinstance(content, str):
        return content
    return "\n".join(filter(None, map(_block_text, content)))


def _block_text(block: Any) -> str:
    if isinstance(block, str):
        return block
    kind = str(block.get("type"))
    if kind == "text-plain" and block.get("text"):
        return str(block["text"])
    if kind in ATTACHMENT_BLOCKS:
        return "[image]" if kind in IMAGE_BLOCKS else f"[{kind}]"
    return str(block.get("text") or "") if "text" in kind else ""
