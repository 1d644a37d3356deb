"""What a provider's error means, whichever way that provider words it."""

import re
from collections.abc import Sequence

from langchain_core import exceptions as normalised
from langchain_core.messages import BaseMessage
from pydantic import BaseModel

from chatkeep import errors
from chatkeep.errors import ModelError
from chatkeep.models.providers import Provider

_SDKS = {"openai", "anthropic", "botocore", "ollama", "google", "langchain_google_genai"}
_STATUSES = {
    normalised.ModelAuthenticationError: 401,
    normalised.ModelPermissionDeniedError: 403,
    normalised.ModelInvalidRequestError: 400,
    normalised.ModelNotFoundError: 404,
    normalised.ModelRateLimitError: 429,
}
_WINDOW = re.compile(
    r"(?:maximum context length is |input length should be \[1, ?|configured limit of "
    r"|maximum model length of |(?:context (?:length|size)|number of tokens allowed) \("
    r"|tokens > |Request too large.{0,150}?Limit )(\d+)"
)
_TOO_LONG = re.compile(
    r"context_length_exceeded|exceed_context_size|context (size|length|window).{0,30}exceeded"
    r"|(prompt|input) is too long|longer than the.{0,20} context length",
    re.IGNORECASE,
)
_REFUSED = re.compile(
    r"data_?inspection_?failed|content_filter|content_policy|content exists risk"
    r"|(input|prompt) was flagged|content filtering policy",
    re.IGNORECASE,
)
_NO_CREDIT = re.compile(r"arrearage|insufficient balance|credit balance is too low", re.IGNORECASE)
_FREE_TIER = re.compile(r"free ?tier", re.IGNORECASE)
_BAD_KEY = re.compile(r"API_KEY_INVALID|API key not valid|Unable to locate credentials")
_KEY_LIKE = re.compile(r"\bsk-[\w*.-]+")
_NO_IMAGES = re.compile(r"image input|multimodal", re.IGNORECASE)


def explain(
    error: Exception, provider: Provider, keys: Sequence[str] = (), sent: Sequence[BaseMessage] = ()
) -> ModelError | None:
    """The error to raise instead, or None if this one is not a provider's."""
    name = provider.name[0].upper() + provider.name[1:]
    kinds = {kind.__name__ for kind in type(error).__mro__}
    # ChatOllama raises Python's own error, and botocore has a ConnectionError of its own.
    refused = kinds & {"ConnectError", "APIConnectionError", "ModelConnectionError"} or (
        "ConnectionError" in kinds and provider.name in ("Ollama", "Bedrock")
    )
    if refused:
        what = "timed out" if any("Timeout" in kind for kind in kinds) else "is unreachable"
        return errors.UnreachableError(
            f"{name}{_address(error)} {what}. Check the address, and that it can be reached."
        )
    # An SDK wraps its transport's errors before a stream starts, but not during one.
    if isinstance(error, normalised.IncompleteStreamError) or "TransportError" in kinds:
        return errors.IncompleteReplyError(f"{name} broke off in mid-reply. Send it again.")
    body = getattr(error, "body", None)
    # A failure in a 200 reply reaches us as a ValueError around the provider's own object.
    if type(error) is ValueError and error.args and isinstance(error.args[0], dict | BaseModel):
        body = dict(error.args[0])
    elif not _is_a_providers(error):
        return None
    detail = str(body.get("message") or body) if isinstance(body, dict) else str(error)
    for key in (key for key in keys if len(key) > 4):
        detail = detail.replace(key, "***")
    said = f"({' '.join(_KEY_LIKE.sub('***', detail).split()):.300})"
    return _classify(error, _without_echo(f"{error} {body}", sent), provider, name, said)


def _is_a_providers(error: Exception) -> bool:
    if isinstance(error, normalised.ModelError | TimeoutError):
        return True
    return any(kind.__module__.partition(".")[0] in _SDKS for kind in type(error).__mro__)


def _address(error: Exception) -> str:
    request = vars(error).get("request")
    return f" at {request.url.netloc.decode()}" if request else ""


def _without_echo(text: str, sent: Sequence[BaseMessage]) -> str:
    """Some errors quote the request, and a user's words must not pass for a stated limit."""
    for match in _WINDOW.finditer(text):
        if any(match[0] in message.text for message in sent):
            text = text.replace(match[0], "")
    return text


def _status(error: Exception) -> int | None:
    response = getattr(error, "response", None)
    of_aws = response.get("ResponseMetadata", {}) if isinstance(response, dict) else {}
    found = (
        getattr(error, "status_code", None),
        of_aws.get("HTTPStatusCode"),
        getattr(error, "code", None),
        *(status for kind, status in _STATUSES.items() if isinstance(error, kind)),
    )
    return next((status for status in found if isinstance(status, int) and status >= 400), None)


def _classify(error: Exception, text: str, provider: Provider, name: str, said: str) -> ModelError:
    status, window = _status(error), _WINDOW.search(text)
    overflowed = isinstance(error, normalised.ContextOverflowError) or _TOO_LONG.search(text)
    if window or overflowed or status == 413:
        return errors.TooLongError(
            f"This message is too long for the model. Shorten or split it. {said}",
            int(window[1]) if window else None,
        )
    if isinstance(error, normalised.ModelRefusalError) or _REFUSED.search(text):
        kind = errors.RequestRefusedError if status else errors.RefusedError
        return kind(f"{name} refused the content. Reword it. {said}")
    # DashScope uses OpenAI's code for an empty account to mean a passing throttle.
    spent = "insufficient_quota" in text and provider.name != "DashScope"
    if (
        status == 402
        or spent
        or _NO_CREDIT.search(text)
        or (status != 429 and _FREE_TIER.search(text))
    ):
        return errors.OutOfCreditError(f"{name} says that the account has no credit. {said}")
    if status in (401, 403) or _BAD_KEY.search(text):
        where = provider.key_variable or "the API key"
        return errors.AuthenticationError(f"{name} did not accept the key. Check {where}. {said}")
    if status == 429 or "insufficient_quota" in text:
        return errors.ThrottledError(f"{name} is throttling requests. Try again shortly. {said}")
    if status in (400, 415, 422) or _NO_IMAGES.search(text):
        return errors.RejectedError(f"{name} rejected the request. {said}")
    if status == 404:
        return ModelError(f"{name} has no such model. Check its name and the base URL. {said}")
    if isinstance(error, TimeoutError | normalised.ModelTimeoutError):
        return errors.UnreachableError(f"{name} timed out. Send it again. {said}")
    return ModelError(f"{name} failed. Send it again. {said}")
