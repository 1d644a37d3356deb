"""The exports of chat apps: each conversation as its user saw it, without hidden messages."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

Record = dict[str, Any]

# ChatGPT puts citations and names between private-use characters.
_CHATGPT_ENTITY = re.compile(r'\ue200entity\ue202\["[^"]*", ?"([^"]*)"[^\ue201]*\ue201')
_CHATGPT_MARKUP = re.compile(
    "\ue200[^\ue200\ue201]*\ue201|[\ue203-\ue206]|【\\d[^【】†]*†[^【】]*】"
)
_WEBUI_DETAILS = re.compile(r'<details\s+type="(reasoning|tool_calls)".*?</details>\s*', re.DOTALL)


class Conversation(NamedTuple):
    id: str | None
    title: str | None
    records: list[Record]


def reader_for(item: Any) -> Callable[[Record], Conversation] | None:
    if not isinstance(item, dict):
        return None
    if isinstance(item.get("mapping"), dict):
        return _chatgpt
    if isinstance(item.get("chat_messages"), list):
        return _claude
    chat = item.get("chat", item)
    if isinstance(chat, dict) and (
        isinstance(chat.get("history"), dict) or (chat is not item and "messages" in chat)
    ):
        return _open_webui
    turns = item.get("conversations")
    if isinstance(turns, list) and all(isinstance(t, dict) and "from" in t for t in turns):
        return _sharegpt
    return None


def _branch(nodes: Mapping[Any, Record], leaf: Any, parent_key: str) -> list[Record]:
    """The path to the message that was shown last. Without one, to the newest that has no reply."""
    if leaf and nodes and leaf not in nodes:
        raise KeyError(leaf)
    if not leaf:
        parents = {node.get(parent_key) for node in nodes.values()}
        leaf = next((key for key in reversed(list(nodes)) if key not in parents), None)
    path: dict[str, Record] = {}
    while leaf in nodes and leaf not in path:
        path[leaf] = nodes[leaf]
        leaf = nodes[leaf].get(parent_key)
    return list(path.values())[::-1]


def _dated(said: Iterator[tuple[str, list[str], Any]], time: Any) -> list[Record]:
    """A message without a time takes the one before it."""
    records = []
    for role, parts, stated in said:
        time = stated or time
        if text := "\n".join(filter(str.strip, parts)):
            records.append({"role": role, "content": text, "created_at": time})
    return records


def _chatgpt(item: Record) -> Conversation:
    path = _branch(item["mapping"], item.get("current_node"), "parent")
    messages = (node["message"] for node in path if node.get("message"))
    said = (
        ("user" if m["author"]["role"] == "user" else "assistant", _shown(m), m.get("create_time"))
        for m in messages
    )
    records = _dated(said, item.get("create_time"))
    return Conversation(item.get("conversation_id") or item.get("id"), item.get("title"), records)


def _shown(message: Record) -> list[str]:
    role, metadata = message["author"]["role"], message.get("metadata") or {}
    hidden = metadata.get("is_visually_hidden_from_conversation") or role == "system"
    for_tool = message.get("recipient") not in (None, "all") or message.get("channel") == "analysis"
    content = message.get("content") or {}
    if hidden or for_tool or content.get("content_type") not in ("text", "multimodal_text"):
        return []
    parts = [_chatgpt_part(part) for part in content.get("parts") or () if part]
    if role == "tool":  # Of a tool's output, only a picture that it drew is shown.
        return [part for part in parts if part == "[image]"]
    files = (a for a in metadata.get("attachments") or () if "image" not in str(a.get("mime_type")))
    return [*parts, *(f"[file: {file.get('name')}]" for file in files)]


def _chatgpt_part(part: str | Record) -> str:
    if isinstance(part, str):
        return _CHATGPT_MARKUP.sub("", _CHATGPT_ENTITY.sub(r"\1", part))
    return (
        "[image]" if part.get("content_type") == "image_asset_pointer" else part.get("text") or ""
    )


def _claude(item: Record) -> Conversation:
    messages = item["chat_messages"]
    nodes = {message.get("uuid"): message for message in messages}
    if any((message.get("parent_message_uuid") or "") in nodes for message in messages):
        messages = _branch(nodes, item.get("current_leaf_message_uuid"), "parent_message_uuid")
    said = ((m["sender"], list(_claude_parts(m)), m.get("created_at")) for m in messages)
    return Conversation(item.get("uuid"), item.get("name"), _dated(said, item.get("created_at")))


def _claude_parts(message: Record) -> Iterator[str]:
    blocks = message.get("content") or []
    if all(block.get("type") == "text" and not block.get("text") for block in blocks):
        yield message.get("text") or ""
    for block in blocks:
        if block.get("type") in ("text", "voice_note"):
            yield block.get("text") or ""
        elif block.get("type") == "tool_use" and block.get("name") == "artifacts":
            yield (block.get("input") or {}).get("content") or ""
    # Pasted text is kept as an attachment.
    pasted = {a.get("file_name"): a for a in message.get("attachments") or ()}
    others = [file for file in message.get("files") or () if file.get("file_name") not in pasted]
    for file in (*(message.get("attachments") or ()), *others):
        yield f"[file: {file.get('file_name') or 'pasted text'}]"
        yield file.get("extracted_content") or ""


def _open_webui(item: Record) -> Conversation:
    chat = item.get("chat", item)
    history = chat.get("history") or {}
    messages = _branch(history.get("messages") or {}, history.get("currentId"), "parentId")
    said = (
        (m["role"], list(_webui_parts(m)), m.get("timestamp"))
        for m in messages or chat.get("messages") or ()
    )
    records = _dated(said, item.get("created_at") or chat.get("timestamp"))
    return Conversation(
        item.get("id") or chat.get("id"), item.get("title") or chat.get("title"), records
    )


def _webui_parts(message: Record) -> Iterator[str]:
    """Newer versions keep a reply in `output`, among its reasoning and its tool calls."""
    items = (item for item in message.get("output") or () if item.get("type") == "message")
    output = [part.get("text") or "" for item in items for part in item.get("content") or ()]
    content = _WEBUI_DETAILS.sub("", message.get("content") or "")
    yield from [content] if content.strip() else output
    for file in message.get("files") or ():
        yield "[image]" if file.get("type") == "image" else f"[file: {file.get('name')}]"


def _sharegpt(item: Record) -> Conversation:
    system = [{"role": "system", "content": item["system"]}] if item.get("system") else []
    return Conversation(item.get("id"), item.get("title"), [*system, *item["conversations"]])
