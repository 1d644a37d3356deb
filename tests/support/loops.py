"""Scripted tool loops, through the front ends that run tools and through `memory.turn`."""

import re

from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import tool

import chatkeep
from tests.support.fakes import calls

LOOPING = ["graph", "middleware", "middleware+ours", "subgraph+own", "turn"]


def document(n, size):
    filler = "Nothing in this line matters to anyone. " * (size // 80)
    return f"File {n} begins. {filler}The code of v{n}x is {7000 + n}. {filler}File {n} ends."


def reader(size_of):
    @tool
    def read(n: int):
        """Read a file."""
        return document(n, size_of(n))

    return read


def script(model, *replies):
    """The model gives these in order. A function is given the request."""
    remaining = iter(replies)
    model.reply = lambda request: r(request) if callable(r := next(remaining)) else r


def reading(numbers):
    return [calls("read", n=n) for n in numbers]


def run(front, said, tools, **ids):
    """One turn. With `memory.turn`, the caller runs the tools, and lists `read_memory` itself."""
    if front.kind != "turn":
        return front.say(said, **ids)
    by_name, messages = {t.name: t for t in (chatkeep.read_memory, *tools)}, [HumanMessage(said)]
    with front.memory.turn(ids.pop("thread_id", "t"), **ids) as turn:
        while not isinstance(messages[-1], AIMessage):
            messages.append(front.model.invoke(turn.request(messages, tools=[*by_name.values()])))
            messages += [by_name[call["name"]].invoke(call) for call in messages[-1].tool_calls]
        turn.commit(messages)
    return messages[-1]


def refs_in(text):
    return re.findall(r'read_memory\("([\w-]+)"\)', text)


def opened(front, ref, thread_id="t"):
    """All the pages of a reference."""
    pages, more = [], True
    with front.memory.turn(thread_id, preview=True):
        while more:
            page = chatkeep.read_memory.invoke({"ref": ref, "page": len(pages) + 1})
            text, more = re.subn(r"\n\[Page \d+ has more\.\]\Z", "", page)
            pages.append(text)
    return "".join(pages)


def on_the_wire(request):
    return [(m.type, m.content, vars(m).get("tool_calls") or None) for m in request]


def extends(later, earlier):
    return on_the_wire(later)[: len(earlier)] == on_the_wire(earlier)
