"""The commands that call a model."""

import io
import sys
from collections.abc import Iterator
from typing import Annotated

import typer

from chatkeep.cli import options
from chatkeep.cli.attachments import image_block, with_images
from chatkeep.cli.options import (
    DEFAULT_THREAD,
    BaseUrl,
    Budget,
    Db,
    Facts,
    Images,
    Json,
    Model,
    Thread,
    Timezone,
    User,
)
from chatkeep.cli.text import plain, print_json
from chatkeep.errors import UsageError, without_password


def chat(
    thread: Thread = DEFAULT_THREAD,
    user: User = None,
    model: Model = None,
    base_url: BaseUrl = None,
    db: Db = None,
    budget: Budget = None,
    facts: Facts = None,
    timezone: Timezone = None,
    image: Images = None,
) -> None:
    """Chat in the terminal, or answer each line from a pipe."""
    from chatkeep.cli.conversation import Conversation
    from chatkeep.graph.create import graph_from

    images = [image_block(path) for path in image or ()]
    settings = options.environment(
        model=model, base_url=base_url, db=db, budget=budget, facts=facts, timezone=timezone
    )
    with graph_from(settings) as graph:
        if graph.memory.vectors:  # Now, or its download would interrupt a reply.
            graph.memory.vectors.warm_up()
        conversation = Conversation(
            graph, settings.model, without_password(settings.db_or_default()), thread, user, images
        )
        if sys.stdin.isatty():
            conversation.interact()
            return
        answered = conversation.follow(_lines())
        graph.memory.catch_up()
        if not answered:
            raise typer.Exit(1)


def ask(
    text: Annotated[str, typer.Argument(help="Piped text is added after it.")] = "",
    thread: Thread = DEFAULT_THREAD,
    user: User = None,
    model: Model = None,
    base_url: BaseUrl = None,
    db: Db = None,
    budget: Budget = None,
    facts: Facts = None,
    timezone: Timezone = None,
    image: Images = None,
    json: Json = False,
) -> None:
    """Send one message and print only the reply."""
    from chatkeep.graph.create import graph_from
    from chatkeep.messages import to_messages

    images = [image_block(path) for path in image or ()]
    piped = "" if sys.stdin.isatty() else "".join(_lines()).strip("\n")
    if not (text := "\n\n".join(filter(str.strip, (text, piped)))) and not images:
        raise UsageError(
            'There is nothing to ask. Run chatkeep ask "your question", or pipe text in.'
        )
    message = to_messages(with_images(text, images))
    with graph_from(
        options.environment(
            model=model, base_url=base_url, db=db, budget=budget, facts=facts, timezone=timezone
        )
    ) as graph:
        reply = graph.invoke(message, thread_id=thread, user_id=user)["messages"][-1]
        if json:
            print_json({"thread_id": thread, "reply": reply.text, "usage": reply.usage_metadata})
        else:
            print(plain(reply.text))
        sys.stdout.flush()
        graph.memory.catch_up()  # Each call is a new process, so none could finish it later.


def _lines() -> Iterator[str]:
    try:
        yield from io.TextIOWrapper(sys.stdin.buffer, encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError(
            "The piped text is not UTF-8. Convert it first, as iconv -f gbk does."
        ) from None
