"""The archive's rows as Python values."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, TypedDict

from langchain_core.messages import BaseMessage, messages_from_dict
from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json, to_json

from chatkeep.errors import UsageError
from chatkeep.messages import OWN_TOOLS, given_id, readable, speaker

# A message's address is its thread's number times this, plus its own number, `seq`. So a thread
# is one range of the primary key, and a message's neighbours are one step away.
THREAD_SPAN = 1 << 32

INSTRUCTION, PLAN = "instruction", "plan"  # Keys of facts.
LONGEST_FACT = 300

_RESUMMARIZED = 2000
_TIME = TypeAdapter(datetime)
_USUALLY_EMPTY = ("additional_kwargs", "response_metadata", "tool_calls", "invalid_tool_calls")


class Notes(TypedDict):
    """The summary, and how far summarising and extraction have read."""

    summary: str
    summarized: int  # The seq of the last message that the summariser has got past,
    offset: int  # and how many characters of the next one it has read.
    skipped: bool  # Some messages before `summarized` were left to recall alone.
    extracted: int


def blank_notes() -> Notes:
    return Notes(summary="", summarized=0, offset=0, skipped=False, extracted=0)


def restarted_notes(head: int, extracted: int) -> Notes:
    """Notes whose summary is to be written again, from the last messages before `head`."""
    start = max(0, head - _RESUMMARIZED)
    return Notes(summary="", summarized=start, offset=0, skipped=start > 0, extracted=extracted)


@dataclass
class Thread:
    """A thread's row as it was read. `id` is 0 until the thread is first stored."""

    name: str
    id: int = 0
    scope: int = 0
    revision: int = 0  # Counts writes, so that a writer who read an older row is refused.
    head: int = 0  # The seq of the last live message.
    last_seq: int = 0  # The highest seq on any branch.
    length: int = 0
    passages: int = 0  # How many have been indexed.
    appended: int = 0  # Messages that came without a turn, since the last turn.
    checkpoint: str | None = None  # The id of the current state.
    checkpointed: int = 0  # 0 if that state is yet to be rebuilt from the archive.
    paused: str | None = None  # The checkpoint of a turn that waits to be resumed.
    edits: int = 0  # Counts changes that make upkeep's earlier reading of the thread invalid.
    window_floor: int = 0  # Messages up to this seq stay out of the window.
    summary_due: int = 0  # The seq that the summary should reach,
    facts_due: int = 0  # and the seq that extraction should reach, or 0 once it has.
    quotes: int = 0  # 1 if it has had checkpoints from inside a turn, which may quote others.
    sent_summary: int = 0  # The checksum of the last summary that a report has named.
    host_erasures: str = "0 0"  # The fence, when a host's turn was last stored.
    notes: Notes = field(default_factory=blank_notes)
    updated_at: str | None = None
    title: str | None = None
    # From the scope:
    user_id: str | None = None
    erasures: int = 0
    erasures_before: int | None = None  # Of its id and user, while the thread is not yet stored.
    unclaimed: bool = False  # It has been given a user, and is not yet in that user's scope.

    def rewrite_notes(self, notes: Notes) -> None:
        """Make the next save replace the stored notes, and discard any upkeep in flight."""
        self.notes = notes
        self.edits += 1
        self.summary_due = 0

    def without_messages(self) -> "Thread":
        """A thread that is not stored, in the same scope."""
        return Thread(self.name, scope=self.scope, user_id=self.user_id, erasures=self.erasures)

    def address(self, seq: int) -> int:
        return self.id * THREAD_SPAN + seq

    @property
    def span(self) -> tuple[int, int]:
        return self.address(0), self.address(THREAD_SPAN - 1)


@dataclass(frozen=True)
class Branch:
    """The messages that a run can see. It may start from a checkpoint off the live branch."""

    thread: Thread
    fork: int  # The last live message on the way to the run's starting point.
    revived: frozenset[int] = frozenset()  # The seqs from there on.
    bypassed: int = 0  # How many live messages come after the fork.

    @property
    def head(self) -> int:
        return max(self.revived, default=self.fork)

    @property
    def length(self) -> int:
        return self.thread.length - self.bypassed + len(self.revived)

    def holds(self, address: int, live: int) -> bool:
        number, seq = divmod(address, THREAD_SPAN)
        if number != self.thread.id:
            return bool(live)
        return seq in self.revived or (bool(live) and seq <= self.fork)


@dataclass(frozen=True)
class Fact:
    """What is known, and the user's own words that it comes from."""

    key: str
    value: str
    quote: str
    created_at: str
    thread_id: str | None  # These two are None for a fact that was set by hand.
    message_id: str | None
    earlier: tuple["Fact", ...] = ()  # The values that this one replaced, oldest first.
    speaker: str | None = None  # The name on its message.
    ended_at: str | None = None  # When it was replaced or withdrawn, or ran out.
    until: str | None = None  # When a plan or a passing state runs out.


@dataclass(frozen=True)
class Window:
    """The recent messages of a branch, and where they stand in the archive."""

    messages: list[BaseMessage] = field(default_factory=list)
    positions: dict[str, int] = field(default_factory=dict)  # Each message's seq, by its id.
    before: int = 0  # The seq of the message just before the first.
    times: dict[int, str] = field(default_factory=dict)  # When each was stored, by its seq.
    packed: dict[int, object] = field(default_factory=dict, compare=False)  # For checkpoints.

    @property
    def head(self) -> int:
        return max(self.positions.values(), default=self.before)

    def without_first(self, count: int) -> "Window":
        if not count:
            return self
        kept = self.messages[count:]
        positions = {str(message.id): self.positions[str(message.id)] for message in kept}
        times = {seq: self.times[seq] for seq in positions.values() if seq in self.times}
        packed = {seq: self.packed[seq] for seq in positions.values() if seq in self.packed}
        before = self.positions[str(self.messages[count - 1].id)]
        return Window(kept, positions, before, times, packed)


class Stored:
    """A message's row. It becomes a message object only on demand, which is the slow part."""

    __slots__ = ("address", "created_at", "fields", "live", "parent", "text", "turn", "uid")

    def __init__(
        self, address: int, parent: int, turn: int, live: int, uid: str, created_at: str, body: str
    ) -> None:
        self.address, self.parent, self.turn, self.live = address, parent, turn, live
        self.uid, self.created_at = uid, created_at
        self.fields: dict[str, Any] = from_json(body, cache_strings="keys")
        self.text = readable(self.fields["content"])

    @property
    def seq(self) -> int:
        return self.address % THREAD_SPAN

    @property
    def turn_address(self) -> int:
        """That of its turn's first message."""
        return self.address - self.seq + self.turn

    @property
    def speaker(self) -> str:
        return speaker(self.fields)

    @property
    def described(self) -> str:
        """The text, and then any tool calls. Passages are parts of this."""
        if not (calls := self.fields.get("tool_calls")):
            return self.text
        lines = (_call_as_text(call) for call in calls if call["name"] not in OWN_TOOLS)
        return "\n".join(filter(None, (self.text, *lines)))

    @property
    def public_id(self) -> str:
        return given_id(self.uid) or self.uid

    @property
    def day(self) -> str:
        return self.created_at[:10]

    @property
    def timestamp(self) -> float:
        return datetime.fromisoformat(self.created_at).timestamp()

    def message(self, **overrides: Any) -> BaseMessage:
        data = {**self.fields, "id": self.uid, **overrides}
        return messages_from_dict([{"type": data["type"], "data": data}])[0]

    @property
    def role(self) -> str:
        return speaker({key: self.fields.get(key) for key in ("role", "type")})

    @property
    def exact_id(self) -> str:
        """An id that no other message of the thread has, though an edit keeps the usual one."""
        return f"ck-{self.seq:016x}:{self.public_id}"

    def as_given(self) -> BaseMessage:
        """With nothing of ours added."""
        return self.message(id=given_id(self.uid))

    def dated(self, uid: str | None = None) -> BaseMessage:
        metadata = self.fields.get("response_metadata", {}) | {"created_at": self.created_at}
        return self.message(id=uid or self.public_id, response_metadata=metadata)


def _call_as_text(call: dict[str, Any]) -> str:
    arguments = ", ".join(
        f"{name}={value if isinstance(value, str) else to_json(value).decode()}"
        for name, value in call["args"].items()
    )
    return f"[calls {call['name']}({arguments})]"


def encode(message: BaseMessage) -> str:
    fields = {
        name: value
        for name, value in message
        if name != "id" and value is not None and (name not in _USUALLY_EMPTY or value)
    }
    return to_json(fields, fallback=repr, bytes_mode="base64").decode()


def now() -> str:
    return datetime.now().astimezone().isoformat()


def stated_time(message: BaseMessage) -> str | None:
    """The message's own `created_at`. A time without a zone is local."""
    value = message.response_metadata.get("created_at")
    if value is None:
        return None
    try:
        time = _TIME.validate_python(value)
        return (time if time.tzinfo else time.astimezone()).isoformat()
    except (ValidationError, ValueError, OverflowError):
        raise UsageError(
            f"created_at must be ISO 8601, as in 2026-05-08T13:56:00, not {value!r:.60}."
        ) from None
