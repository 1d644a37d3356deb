"""Checking that a reply is whole. A refused or broken one can arrive with status 200."""

from typing import Any
from uuid import uuid4

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.messages.ai import add_usage

from chatkeep import errors
from chatkeep.messages import blocks_of, storable
from chatkeep.models.reasoning import without_think_tags

# LangChain's normalised reasons, and then those of servers for which it has no mapping.
_REFUSED = {"refusal", "content_filter", "sensitive", "content_filtered"}
_BROKEN = {
    "error",
    "abort",
    "aborted",
    "cancelled",
    "network_error",
    "insufficient_system_resource",
}
_CUT_OFF = {"length", "context_exceeded", "max_tokens", "model_length"}
_REASON_KEYS = ("normalized_finish_reason", "finish_reason", "stop_reason", "done_reason")


def finish_reasons(reply: BaseMessage) -> set[str]:
    metadata = reply.response_metadata
    return {str(metadata[key]).lower() for key in _REASON_KEYS if metadata.get(key)}


def was_cut_off(reply: BaseMessage) -> bool:
    return bool(finish_reasons(reply) & _CUT_OFF)


def is_suspended(reply: BaseMessage) -> bool:
    """The provider has paused a long run of its own tools, and goes on when asked again."""
    return reply.response_metadata.get("finish_state") == "suspended"


def continued(start: BaseMessage, rest: BaseMessage) -> BaseMessage:
    blocks = [*blocks_of(start), *blocks_of(rest)]
    usage = add_usage(vars(start).get("usage_metadata"), vars(rest).get("usage_metadata"))
    return rest.model_copy(update={"content": blocks, "usage_metadata": usage})


def checked(reply: Any, needs_reason: bool = False) -> BaseMessage:
    """The reply as it is to be stored. With `needs_reason`, one that gives none was broken off."""
    if not isinstance(reply, str | BaseMessage):
        raise errors.UsageError(
            f"The model returned a {type(reply).__name__} instead of a message. For structured "
            "output, give the chain to with_history, or use create_agent's response_format."
        )
    message = storable(AIMessage(reply) if isinstance(reply, str) else reply)
    reasons, metadata = finish_reasons(message), message.response_metadata
    if (metadata.get("prompt_feedback") or {}).get("block_reason"):
        raise errors.RequestRefusedError(
            "The provider's moderation refused the request. Reword it."
        )
    if refusal := _refusal(message):
        raise errors.RefusedError(f"The model refused to answer. Reword it. ({refusal:.300})")
    if reasons & _REFUSED:
        raise errors.RefusedError(
            "The model or its moderation refused the reply. Reword the message."
        )
    if reasons & _BROKEN or (needs_reason and not reasons):
        cause = "".join(f" ({reason})" for reason in sorted(reasons)[-1:])
        raise errors.IncompleteReplyError(
            f"The provider broke off the reply{cause}. Send it again."
        )
    return _with_distinct_call_ids(without_think_tags(message))


def _refusal(message: BaseMessage) -> str:
    blocks = (b for b in message.content if isinstance(b, dict) and b.get("type") == "refusal")
    said = [block.get("refusal") or block.get("text") or "no reason given" for block in blocks]
    return str(message.additional_kwargs.get("refusal") or "".join(said))


def _with_distinct_call_ids(message: BaseMessage) -> BaseMessage:
    """Some servers give parallel calls one id, or none. A result could then answer any of them."""
    if not isinstance(message, AIMessage):
        return message
    given = [call["id"] for call in (*message.tool_calls, *message.invalid_tool_calls)]
    if all(given) and len(set(given)) == len(given):
        return message
    message = message.model_copy(deep=True)
    blocks = [b for b in message.content if isinstance(b, dict) and b.get("type") == "tool_call"]
    calls: list[Any] = [*message.tool_calls, *message.invalid_tool_calls]
    for index, call in enumerate(calls):
        if not call["id"] or call["id"] in given[:index]:
            call["id"] = f"call_{uuid4().hex[:20]}"
    for block, call in zip(blocks, calls, strict=False):
        block["id"] = call["id"]
    return message
