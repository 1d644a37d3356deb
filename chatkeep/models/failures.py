"""What a provider's failure means, whichever way that provider words it."""

import re
import sys

from langchain_core.exceptions import ContextOverflowError, IncompleteStreamError
from langchain_core.messages import BaseMessage

from chatkeep import errors
from chatkeep.errors import ModelError
from chatkeep.models.providers import Provider

_WINDOW = re.compile(
    r"maximum context length is (\d+)|input length should be \[1, ?(\d+)\]"
    r"|available context size \((\d+)|configured limit of (\d+)"
)
_TOO_LONG = re.compile(
    r"context_length_exceeded|exceed_context_size|context (size|length|window).{0,30}exceeded"
    r"|prompt is too long",
    re.IGNORECASE,
)
_REFUSED = re.compile(
    r"data_?inspection_?failed|content_filter|content_policy|content exists risk", re.IGNORECASE
)
_NO_CREDIT = re.compile(r"arrearage|insufficient balance|free ?tier", re.IGNORECASE)
_KEY_LIKE = re.compile(r"\bsk-[\w*.-]+")
_NO_IMAGES = re.compile(r"image input|multimodal", re.IGNORECASE)


def explain(error: Exception, provider: Provider, key: str = "") -> ModelError | None:
    """The error to raise instead, or None if this one is not a provider's."""
    name = provider.name[0].upper() + provider.name[1:]
    if isinstance(error, IncompleteStreamError) or _is_transport(error):
        return errors.IncompleteReplyError(f"{name} broke off in mid-reply. Send it again.")
    openai = sys.modules.get("openai")  # If it is not loaded, the error is not its own.
    if openai and isinstance(error, openai.APIConnectionError):
        what = "timed out" if isinstance(error, openai.APITimeoutError) else "is unreachable"
        address = error.request.url.netloc.decode()
        return errors.UnreachableError(
            f"{name} at {address} {what}. Check the address, the network, and that it is running."
        )
    body = getattr(error, "body", None)
    # A failure in a 200 reply reaches us as a ValueError around the provider's own object.
    if type(error) is ValueError and error.args and isinstance(error.args[0], dict):
        body = error.args[0]
    elif not isinstance(
        error, (openai.APIError if openai else (), ContextOverflowError, TimeoutError)
    ):
        return None
    detail = str(body.get("message") or body) if isinstance(body, dict) else str(error)
    detail = _KEY_LIKE.sub("***", detail.replace(key, "***") if len(key) > 4 else detail)
    said = f"({' '.join(detail.split()):.300})"
    return _classify(error, f"{error} {body}", provider, name, said)


def _classify(error: Exception, text: str, provider: Provider, name: str, said: str) -> ModelError:
    status = getattr(error, "status_code", None)
    window = _WINDOW.search(text)
    if window or status == 413 or isinstance(error, ContextOverflowError) or _TOO_LONG.search(text):
        return errors.TooLongError(
            f"This message is too long for the model. Shorten or split it. {said}",
            int(next(filter(None, window.groups()))) if window else None,
        )
    if _REFUSED.search(text):
        kind = errors.RequestRefusedError if status else errors.RefusedError
        return kind(f"{name} refused the content. Reword it. {said}")
    # DashScope uses OpenAI's code for an empty account to mean a passing throttle.
    spent = "insufficient_quota" in text and provider.name != "DashScope"
    if status == 402 or spent or _NO_CREDIT.search(text):
        return errors.OutOfCreditError(f"{name} says that the account has no credit. {said}")
    if status in (401, 403):
        where = provider.key_variable or "the API key"
        return errors.AuthenticationError(f"{name} did not accept the key. Check {where}. {said}")
    if status == 429 or "insufficient_quota" in text:
        return errors.ThrottledError(f"{name} is throttling requests. Try again shortly. {said}")
    if status == 404:
        return ModelError(f"{name} has no such model. Check its name and the base URL. {said}")
    if status in (400, 415, 422) or _NO_IMAGES.search(text):
        return errors.RejectedError(f"{name} rejected the request. {said}")
    if isinstance(error, TimeoutError):
        return errors.UnreachableError(f"{name} timed out. Send it again. {said}")
    return ModelError(f"{name} failed. Send it again. {said}")


def _is_transport(error: Exception) -> bool:
    """The SDK wraps these before a stream starts, but not during one."""
    return any(kind.__name__ == "TransportError" for kind in type(error).__mro__)


def stop_reason(reply: BaseMessage) -> str | None:
    metadata = reply.response_metadata
    names = ("finish_reason", "stop_reason", "done_reason")
    return next((str(metadata[name]).lower() for name in names if metadata.get(name)), None)


def was_cut_off(reply: BaseMessage) -> bool:
    incomplete = reply.response_metadata.get("status") == "incomplete"
    return incomplete or stop_reason(reply) in ("length", "max_tokens")


def check_finished(reply: BaseMessage) -> None:
    """Some replies arrive with status 200 and are not whole."""
    reason = stop_reason(reply)
    if refusal := reply.additional_kwargs.get("refusal"):
        raise errors.RefusedError(f"The model refused to answer. Reword it. ({refusal:.300})")
    if reason == "content_filter":
        raise errors.RefusedError(
            "The provider's moderation refused the reply. Reword the message."
        )
    if reason == "insufficient_system_resource":
        raise errors.IncompleteReplyError("The provider broke off, overloaded. Send it again.")
