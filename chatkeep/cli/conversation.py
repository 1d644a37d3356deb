"""The chat itself: a loop of turns and slash commands."""

import asyncio
import secrets
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.key_binding import KeyBindings
from rich.text import Text

from chatkeep.cli import views
from chatkeep.cli.attachments import image_block, with_images
from chatkeep.cli.streaming import showing_reply
from chatkeep.cli.text import count, plain
from chatkeep.errors import ChatkeepError, UsageError
from chatkeep.forget.eraser import Forgotten
from chatkeep.graph.compiled import ChatGraph
from chatkeep.messages import attachments, checked_id, last_input
from chatkeep.storage import archive, threads

COMMANDS = {
    "/new": "[NAME]  start a thread",
    "/threads": "[NAME]  list the threads, or switch to one",
    "/rename": "TITLE   give this thread a title",
    "/retry": "        have the last reply written again",
    "/edit": "[TEXT]  replace your last message",
    "/history": "        show this thread",
    "/search": "WORDS   find messages in this thread, or in all of yours",
    "/facts": "[set KEY=VALUE | delete KEY[=VALUE]]  show what is known about you, or correct it",
    "/forget": "TEXT    erase the turns that hold this text",
    "/why": "        show what the model was given for its last reply",
    "/image": "PATH    attach an image to your next message",
    "/help": "        show this list",
    "/quit": "        leave, as Ctrl-D does",
}
_LONGEST_TURN = 200
_KEYS = "Alt-Enter starts a new line. Ctrl-C cancels a reply. Up recalls what you typed."


@dataclass
class Conversation:
    graph: ChatGraph
    model: str
    location: str
    thread: str
    user: str | None
    images: list[dict[str, Any]]
    # One loop for the whole chat, since connections belong to it. It makes Ctrl-C a cancellation.
    _runner: asyncio.Runner = field(default_factory=asyncio.Runner)
    _draft: str = ""  # What the next prompt starts with.
    _to_forget: Callable[[], Forgotten] | None = None

    def interact(self) -> None:
        keys = KeyBindings()
        keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
        session: PromptSession[str] = PromptSession(
            [("bold ansicyan", "> ")],
            key_bindings=keys,
            completer=WordCompleter(list(COMMANDS), sentence=True),
            complete_while_typing=False,
            reserve_space_for_menu=0,
            prompt_continuation="  ",
        )
        self._introduce()
        self._open(self.thread)
        with self._runner:
            while True:
                try:
                    draft, self._draft = self._draft, ""
                    line = session.prompt(default=draft)
                except KeyboardInterrupt:
                    continue
                except EOFError:
                    return
                if line.strip() in ("/quit", "/exit"):
                    return
                try:
                    if not self._handle(line):
                        views.note("Up recalls what you typed.\n")
                except KeyboardInterrupt:
                    views.note("Cancelled. Up recalls what you typed.\n")

    def follow(self, lines: Iterable[str]) -> bool:
        """Answer each line, and return whether all went well."""
        self._introduce()
        views.note(f"Thread  {self.thread}")
        succeeded = True
        with self._runner:
            for line in lines:
                if line.strip() in ("/quit", "/exit"):
                    break
                succeeded &= self._handle(line.rstrip("\n"))
        return succeeded

    def _introduce(self) -> None:
        views.note(f"Model   {self.model}\nFile    {self.location}")

    def _open(self, name: str) -> None:
        db = self.graph.memory.db
        thread = threads.for_user(db, checked_id(name), self.user)
        self.thread = name
        size = count(thread.length, "message") if thread.length else "new"
        claim = "your next message gives it to " if thread.unclaimed else ""
        owner = f", {claim}user {thread.user_id}" if thread.user_id else ""
        title = f": {info.title}" if (info := self.graph.memory.thread(name)) and info.title else ""
        views.note(f"Thread  {name} ({size}{owner}){title}\n/help lists the commands.\n")
        views.show_messages(row.dated() for row in archive.newest(db, thread, 2))

    def _handle(self, line: str) -> bool:
        name, _, argument = line.strip().partition(" ")
        try:
            if self._confirmed(line):
                return True
            # A path such as /etc/hosts, or several lines, is a message.
            if line.startswith("/edit "):
                self._replace(line.removeprefix("/edit ").strip() or None, edits=True)
            elif name[:1] == "/" and name[1:].isalpha() and name.isascii() and "\n" not in line:
                self._command(name, argument.strip())
            elif line.strip():
                self._runner.run(self._turn(line))
        except ChatkeepError as error:
            views.errors.print(Text(plain(str(error)), "red"))
            return False
        return True

    def _replace(self, text: str | None, edits: bool) -> None:
        """An edit without a text only puts the last message in the prompt."""
        recent = self.graph.memory.history(self.thread, limit=_LONGEST_TURN)
        if not (said := last_input(recent)).id:
            raise UsageError("You have not said anything in this thread yet.")
        if edits and text is None:
            self._draft = f"/edit {said.text}"
        else:
            self.images = self.images or (attachments(said) if edits else [])
            self._runner.run(self._turn(text, replacing=said.id))

    async def _turn(self, text: str | None, **ids: Any) -> None:
        message = None if text is None else with_images(text, self.images)
        ids |= {"thread_id": self.thread, "user_id": self.user}
        with showing_reply() as show:
            async for chunk, _ in self.graph.astream(message, stream_mode="messages", **ids):
                show(chunk.text)
        self.images = [] if message else self.images

    def _correct(self, argument: str) -> None:
        action, _, rest = argument.partition(" ")
        key, _, value = (part.strip() for part in rest.partition("="))
        if action == "set":
            self.graph.memory.set_fact(key, value, self.thread, self.user)
        elif action == "delete":
            self.graph.memory.delete_fact(key, self.thread, self.user, value=value or None)
        elif action:
            raise UsageError("Usage: /facts, /facts set KEY=VALUE or /facts delete KEY[=VALUE]")

    def _offer_to_forget(self, text: str) -> None:
        """With a user, in all their threads, since each can recall the others."""
        forget = partial(
            self.graph.memory.forget, None if self.user else self.thread, self.user, text
        )
        doomed = forget(dry_run=True)
        if not (doomed.threads or doomed.facts):
            return views.note("Nothing matched.")
        views.show_doomed(doomed)
        self._to_forget = forget
        return views.note("Forget for good? [y/N]")

    def _confirmed(self, line: str) -> bool:
        """Whether the line answered the question. Anything but yes leaves all as it is."""
        forget, self._to_forget = self._to_forget, None
        answer = line.strip().lower()
        if forget and answer in ("y", "yes"):
            views.show_forgotten(forget())
        elif forget:
            views.note("Nothing was forgotten.")
        return bool(forget) and answer in ("y", "yes", "n", "no")

    def _command(self, name: str, argument: str) -> None:
        memory = self.graph.memory
        match name, argument:
            case "/new", _:
                if argument and threads.named(memory.db, checked_id(argument)).id:
                    raise UsageError(f"That thread exists. /threads {argument} switches to it.")
                return self._open(argument or f"{date.today()}-{secrets.token_hex(2)}")
            case "/threads", "":
                views.show_threads(memory.threads(self.user))
            case "/threads", _:
                if argument not in (thread.thread_id for thread in memory.threads(self.user)):
                    raise UsageError("You have no such thread. /threads lists them.")
                return self._open(argument)
            case "/rename", _ if argument:
                memory.rename(self.thread, argument)
            case "/retry" | "/edit", _:
                return self._replace(None, edits=name == "/edit")
            case "/history", _:
                return views.show_messages(memory.history(self.thread))
            case "/search", _ if argument:
                info = memory.thread(self.thread)
                user = info.user_id if info else self.user
                views.show_found(memory.search(argument, None if user else self.thread, user))
            case "/facts", _:
                self._correct(argument)
                views.show_facts(memory.facts(self.thread, self.user))
            case "/forget", _ if argument:
                self._offer_to_forget(argument)
            case "/why", _:
                views.show_explanation(memory.explain(self.thread))
            case "/image", _ if argument:
                # Dropping a file on a terminal quotes its path, or escapes its spaces.
                self.images.append(image_block(Path(argument.strip("'\"").replace("\\ ", " "))))
                views.note("The image goes with your next message.")
            case "/help", _:
                listed = "\n".join(f"{name:<9}{what}" for name, what in COMMANDS.items())
                views.console.print(Text(f"{listed}\n{_KEYS}"))
            case _ if name in COMMANDS:
                raise UsageError(f"Usage: {name} {COMMANDS[name].split()[0]}")
            case _:
                raise UsageError(f"There is no command {name}. /help lists them.")
        return views.console.print()
