"""How stored things look in the terminal. All of it is built from `Text`, never from markup."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from markdown_it import MarkdownIt
from rich.console import Console, RenderableType
from rich.markdown import Markdown
from rich.table import Table
from rich.text import Text

from chatkeep.cli.text import count, one_line, plain
from chatkeep.messages import readable, role_of, speaker

if TYPE_CHECKING:
    from langchain_core.messages import BaseMessage

    from chatkeep.forget.eraser import Forgotten
    from chatkeep.memory.explain import Explanation
    from chatkeep.memory.history import ThreadInfo
    from chatkeep.storage.records import Fact

console = Console(highlight=False, markup=False, emoji=False)
errors = Console(highlight=False, markup=False, emoji=False, stderr=True, soft_wrap=True)

_PARTS = {
    "prompt": ("System prompt", "white"),
    "tools": ("Tools", "bright_black"),
    "summary": ("Summary", "magenta"),
    "facts": ("Facts", "yellow"),
    "context": ("Context", "red"),
    "recent": ("Recent turns", "blue"),
    "recalled": ("Recalled", "green"),
    "input": ("This turn", "cyan"),
}


def note(text: str) -> None:
    errors.print(Text(plain(text), "dim"))


def markdown(text: str) -> RenderableType:
    rendered = Markdown(plain(text), hyperlinks=False)
    # Rich drops HTML, and with it anything else in angle brackets, such as List<int>.
    rendered.parsed = (
        MarkdownIt("commonmark", {"html": False})
        .enable(["table", "strikethrough"])
        .parse(plain(text))
    )
    for block in rendered.parsed:  # In a chat, as in a poem or an address, a line break is meant.
        for token in block.children or ():
            token.type = "hardbreak" if token.type == "softbreak" else token.type
    return rendered


def _when(moment: str | None) -> str:
    return (moment or "")[:16].replace("T", " ")


def show_messages(messages: Iterable["BaseMessage"], *, with_thread: bool = False) -> None:
    for message in messages:
        details = [_when(message.response_metadata.get("created_at"))]
        if with_thread:
            details.append(f"in {one_line(message.response_metadata['thread_id'])}")
        style = "bold cyan" if message.type == "human" else "bold green"
        name = one_line(speaker(vars(message)))
        console.print(Text.assemble((name, style), (f"  {' '.join(details)}", "dim")))
        calls = [f"→ {c['name']}({c['args']})" for c in getattr(message, "tool_calls", ())]
        text = "\n".join(filter(None, [readable(message.content), *calls]))
        console.print(Text(plain(text)), soft_wrap=True)
        console.print()


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=None, pad_edge=False, header_style="dim")
    for heading in headings:
        table.add_column(
            heading, overflow="fold", justify="right" if heading == "Messages" else "left"
        )
    for row in rows:
        table.add_row(*(Text(plain(cell)) for cell in row))
    # In a pipe there is no width to fit, and a folded id could not be used.
    (console if console.is_terminal else Console(width=10_000)).print(table)


def show_threads(threads: Sequence["ThreadInfo"]) -> None:
    if not threads:
        return note("No threads yet.")
    return _table(
        ("Thread", "Title", "User", "Messages", "Last message"),
        (
            (
                t.thread_id or '""',
                one_line(t.title or "", 40),
                t.user_id or "",
                f"{t.messages:,}",
                _when(t.updated_at) + " (paused)" * t.paused,
            )
            for t in threads
        ),
    )


def show_facts(facts: Sequence["Fact"]) -> None:
    if not facts:
        note("No facts yet. With --user they are learned every turn; without, with each summary.")
    for fact in facts:
        key = f"({fact.speaker}) {fact.key}" if fact.speaker else fact.key
        console.print(Text.assemble((f"{one_line(key)}: ", "bold"), plain(fact.value)))
        source = f'  "{fact.quote}" ({_when(fact.created_at)}, in {fact.thread_id})'
        source = source if fact.message_id else f"  set by hand ({_when(fact.created_at)})"
        earlier = [f"  before: {old.value} ({_when(old.created_at)})" for old in fact.earlier[::-1]]
        console.print(Text(plain("\n".join([source, *earlier])), "dim"))


def show_explanation(found: "Explanation | None") -> None:
    if found is None:
        return note("There is no request to explain: chatkeep has built none for this thread.")
    parts = {name: tokens for name, tokens in found.parts.items() if tokens}
    console.print(Text(f"{found.tokens:,} of {found.budget:,} tokens", "bold"))
    width = min(console.width - len(parts), 60)
    bar = Text()
    for name, tokens in parts.items():
        bar.append(
            "█" * max(1, round(width * tokens / max(found.budget, found.tokens))), _PARTS[name][1]
        )
    console.print(bar.append("░" * (width - len(bar)), "bright_black"))
    remarks = {
        "recent": count(found.recent_messages, "message"),
        "facts": count(found.facts_sent, "fact"),
        "recalled": count(len(found.recalled), "excerpt"),
    }
    for name, tokens in parts.items():
        label, colour = _PARTS[name]
        remark = (remarks.get(name, ""), "dim")
        console.print(Text.assemble(("■ ", colour), f"{label:<14}{tokens:>7,}  ", remark))
    if found.recalled:
        console.print(Text("\nRecalled", "bold"))
    for quotation in found.recalled:
        where = f"{quotation.created_at[:10]} {one_line(quotation.thread_id, 16)}  "
        line = Text.assemble((where, "dim"), one_line(f"{quotation.speaker}: {quotation.text}"))
        console.print(line, no_wrap=True, overflow="ellipsis")
    nouns = {"messages": "older message", "facts": "fact", "excerpts": "weaker excerpt"}
    left_out = [count(number, nouns[name]) for name, number in found.left_out.items() if number]
    console.print(Text(f"\nLeft out: {', '.join(left_out) or 'nothing'}."))
    if found.reported_tokens is not None:
        cached = "" if found.cached_tokens is None else f", {found.cached_tokens:,} of them cached"
        console.print(Text(f"The provider counted {found.reported_tokens:,} tokens{cached}."))
    return None


def describe_forgotten(erased: "Forgotten") -> str:
    summaries = count(erased.summaries, "summary", "summaries")
    return (
        f"{count(erased.messages, 'message')}, {count(erased.facts, 'fact')} and {summaries} "
        f"in {count(len(erased.threads), 'thread')}"
    )


def show_doomed(doomed: "Forgotten") -> None:
    errors.print(Text(f"This erases {describe_forgotten(doomed)}:"))
    for message in doomed.sample:
        note("  " + one_line(f"{speaker(vars(message))}: {readable(message.content)}", 100))
    if doomed.messages > len(doomed.sample):
        note(f"  and {doomed.messages - len(doomed.sample):,} more")


def show_forgotten(erased: "Forgotten") -> None:
    done = (
        f"Forgot {describe_forgotten(erased)}."
        if erased.threads or erased.facts
        else "Nothing matched."
    )
    if erased.scrub_pending:
        done += (
            f" The text is still in the file's bytes, because {erased.scrub_pending}. chatkeep "
            "removes it when it next can."
        )
    console.print(Text(done), soft_wrap=True)


def show_found(messages: Sequence["BaseMessage"]) -> None:
    show_messages(messages, with_thread=True)
    if not messages:
        note("Nothing matched.")


def as_records(messages: Iterable["BaseMessage"]) -> list[dict[str, Any]]:
    """Flat, for jq, and in a form that `chatkeep import` reads."""
    return [
        {"role": role_of(m), "created_at": m.response_metadata["created_at"], **m.model_dump()}
        for m in messages
    ]


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """A status line on a terminal; in a log, a line every few seconds."""
    if errors.is_terminal:
        with errors.status("Reading") as status:
            yield lambda text: status.update(Text(text))
        return
    shown = time.monotonic()

    def log(text: str) -> None:
        nonlocal shown
        if time.monotonic() > shown + 5:
            shown = time.monotonic()
            note(text)

    yield log
