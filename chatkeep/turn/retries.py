"""Making a refused request smaller or plainer, so that no history can block its own thread."""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import TypeVar

from langchain_core.messages import BaseMessage

from chatkeep.errors import ModelError, RejectedError, RequestRefusedError, TooLongError
from chatkeep.messages import attachments
from chatkeep.request.builder import Recalled, Request
from chatkeep.request.prompt import Frame
from chatkeep.turn.turn import Turn

logger = logging.getLogger(__name__)

T = TypeVar("T")

_SHRINKS = 4  # After these comes one last try with no history at all.


@dataclass
class Fallbacks:
    """A request, with what is needed to build it again."""

    turn: Turn
    conversation: list[BaseMessage]
    frame: Frame
    recalled: Recalled
    request: Request
    _shrinks: int = 0
    _with_summary: bool = True

    def fall_back(self, error: ModelError) -> bool:
        """Replace the request with one that may avoid the error. False if there is none."""
        refused = self.request
        budget = refused.report["budget"]
        if isinstance(error, TooLongError):
            self._shrinks += 1
            smaller = self.turn.gauge.after_refusal(refused.tokens, error.window)
            self._rebuild(smaller if self._shrinks <= _SHRINKS else 0)
            return self.request.tokens < refused.tokens
        if isinstance(error, RejectedError) and (self._unsign(error) or self._hide_attachments()):
            self._rebuild(budget)
            return True
        if not isinstance(error, RequestRefusedError):
            return False
        # Imported history, or another provider's replies, can hold what this one refuses.
        if refused.report["recalled"]:
            self.recalled = replace(self.recalled, excerpts=[])
        elif refused.report["parts"]["facts"] or refused.report["parts"]["summary"]:
            self.recalled, self._with_summary = Recalled(), False
        elif refused.history_tokens and budget:
            budget, self.turn.history_refused = 0, True
        else:
            return False
        self._rebuild(budget)
        return True

    def succeeded(self) -> None:
        if self._shrinks and self.request.history_tokens:
            self.turn.gauge.lower(self.request.report["budget"])
        if self.turn.history_refused:
            logger.warning("The provider refused this thread's history, so it was left out.")

    def _rebuild(self, budget: int) -> None:
        self.turn.loop = None
        self.request = self.turn.fit(
            self.conversation, self.frame, self.recalled, budget, self._with_summary
        )

    def _unsign(self, error: ModelError) -> bool:
        """Signed thinking is void once the request has had to be built anew."""
        if "signature" not in str(error) or not self.turn.keeps_signatures:
            return False
        self.turn.keeps_signatures = False
        return True

    def _hide_attachments(self) -> bool:
        """Providers word "no images" in too many ways to match, so any rejection counts as one."""
        refused = self.turn.settings.refused_attachments
        sent = [(self.turn.thread.name, m.id) for m in self.conversation if attachments(m)]
        new = [key for key in sent if key not in refused]
        if not (new and any(map(attachments, self.request.messages))):
            return False
        logger.warning("The model refuses attachments, so it gets placeholders.")
        refused.extend(new)
        self.turn.recount()
        return True


def call_with_fallbacks(send: Callable[[list[BaseMessage]], T], fallbacks: Fallbacks) -> T:
    while True:
        try:
            result = send(fallbacks.request.messages)
        except ModelError as error:
            if not fallbacks.fall_back(error):
                raise
        else:
            fallbacks.succeeded()
            return result


async def acall_with_fallbacks(
    send: Callable[[list[BaseMessage]], Awaitable[T]], fallbacks: Fallbacks
) -> T:
    while True:
        try:
            result = await send(fallbacks.request.messages)
        except ModelError as error:
            if not fallbacks.fall_back(error):
                raise
        else:
            fallbacks.succeeded()
            return result
