"""A scripted chat model, and helpers for reading what it was sent."""

import asyncio
import json
import re
import time
from collections.abc import Callable
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from pydantic import Field

PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJ"
    "RU5ErkJggg=="
)


def job_of(system):
    """Which of chatkeep's requests has this system prompt."""
    for job, marks in {
        "extract": ["List the lasting facts"],
        "confirm": ["Answer one question about a message"],
        "condense": ["Condense these notes", "请精简"],
        "summary": ["Write plain text in the conversation", "用中文纯文本"],
        "interpret": ["Describe the user's message"],
    }.items():
        if any(mark in system for mark in marks):
            return job
    return "reply"


def stated_facts(text):
    """What a good extractor makes of sentences such as "my city is Oslo", or "is now Oslo"."""
    before, _, new = text.rpartition("New messages:")
    known, answer = re.findall(r"^- (.+?): (.+)", before, re.MULTILINE), {"add": [], "end": []}
    for quote, key, now, value in re.findall(r"(?i)(my (\w+) is (now )?([\w-]+))", new):
        replaced = [old for its_key, old in known if now and its_key == key and old != value]
        answer["end"] += ({"key": key, "value": old, "quote": quote} for old in replaced)
        answer["add"].append({"key": key, "value": value, "quote": quote})
        known.append((key, value))
    return json.dumps(answer)


def facts_of(*pairs):
    return json.dumps({"add": [{"key": k, "value": value, "quote": value} for k, value in pairs]})


class Fake(BaseChatModel):
    """Each job's answer is text, a message, an exception, or a function of the request."""

    reply: Any = "Noted."
    summary: Any = "They talked."
    condense: Any = "In short."
    extract: Any = lambda request: stated_facts(request[-1].text)
    confirm: Any = '{"answer": "yes"}'
    interpret: Any = "{}"
    delay: float = 0
    on_token: Callable[[], Any] = lambda: None
    calls: list = Field(default_factory=list)

    @property
    def _llm_type(self):
        return "fake"

    def bind_tools(self, tools, **kwargs):
        return self

    def requests(self, job="reply"):
        return [messages for kind, messages in self.calls if kind == job]

    @property
    def last(self):
        return self.requests()[-1]

    def _answer(self, messages):
        job = job_of(messages[0].text if messages[0].type == "system" else "")
        self.calls.append((job, messages))
        answer = getattr(self, job)
        answer = answer(messages) if callable(answer) else answer
        if isinstance(answer, BaseException):
            raise answer
        return AIMessage(answer) if isinstance(answer, str) else answer.model_copy()

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        time.sleep(self.delay)
        return ChatResult(generations=[ChatGeneration(message=self._answer(messages))])

    async def _agenerate(self, messages, stop=None, run_manager=None, **kwargs):
        await asyncio.sleep(self.delay)
        return ChatResult(generations=[ChatGeneration(message=self._answer(messages))])

    def _stream(self, messages, stop=None, run_manager=None, **kwargs):
        answer = self._answer(messages)
        for piece in re.findall(r"\s*\S+\s*", answer.text):
            time.sleep(self.delay)
            self.on_token()
            yield ChatGenerationChunk(message=AIMessageChunk(piece))
        rest = answer.model_dump(include={"tool_calls", "response_metadata", "usage_metadata"})
        yield ChatGenerationChunk(message=AIMessageChunk("", **rest))


def calls(*names, **arguments):
    """A reply that calls these tools."""
    made = [{"name": n, "args": arguments, "id": f"{n}-{time.monotonic_ns()}"} for n in names]
    return AIMessage("", tool_calls=made)


def image(data=PIXEL):
    return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}


def texts(messages):
    return [message.text for message in messages]


def undated(messages):
    """Their texts, without the line that says what day it is."""
    return [re.sub(r"\n\nToday is \w+ [\d-]+\.", "", text) for text in texts(messages)]


def flat(messages):
    return "\n".join(str(message.content) for message in messages)


def on(thread_id, **more):
    return {"configurable": {"thread_id": thread_id, **more}}


def chatter(graph, turns, thread_id="t", start=0, **ids):
    for n in range(start, start + turns):
        graph.invoke(f"Filler line n{n}n about nothing in particular.", thread_id=thread_id, **ids)
        if graph.memory.background:  # A person leaves the worker time, and a test does not.
            graph.memory.catch_up()


def assert_valid(request):
    """What the strictest provider demands of a request's shape."""
    kinds = [message.type for message in request]
    assert "system" not in kinds[1:]
    shape = "".join(kind[0] for kind in kinds)
    assert re.fullmatch(r"s?(h(at+)*a)*h(at+)*", shape), shape
    waiting = []
    for message in request:
        if message.type == "tool":
            waiting.remove(message.tool_call_id)
        else:
            assert not waiting
            waiting = [call["id"] for call in getattr(message, "tool_calls", ())]
            assert (
                message.content or waiting or message.type == "system"
            )  # A deep agent's is empty.
        if isinstance(message.content, list):
            assert {block["type"] for block in message.content} <= {"text", "image", "image_url"}
        assert re.fullmatch(r"[\w-]{0,64}", message.name or "", re.ASCII)
    assert not waiting
